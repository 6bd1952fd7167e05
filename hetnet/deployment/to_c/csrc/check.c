// Plays the test vectors, and fails unless this build sends and acts as the Python agent did.
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "vectors.h"

static bool are_close(const float* found, const float* expected, int count) {
  for (int place = 0; place < count; place++) {
    if (!(fabsf(found[place] - expected[place]) <= 1e-3f * (1 + fabsf(expected[place])))) return false;
  }
  return true;
}

// Real numbers may differ in their last digits, and the checksum with them.
static bool is_like(hetnet_bytes sent, hetnet_bytes expected) {
  static hetnet_agent reader;
  static uint8_t part[HETNET_MAX_PART];
  static float numbers[2][8 * HETNET_MAX_PART];
  hetnet_packet packets[2];
  if (sent.size != expected.size || !sent.size) return sent.size == expected.size;
  if (memcmp(sent.bytes, expected.bytes, CHECKSUM_AT)) return false;
  for (reader.slot = 0; reader.slot < HETNET_AGENTS; reader.slot++) {
    hetnet_count fate = hetnet_unpack(&reader, expected.bytes, expected.size, &packets[0]);
    if (hetnet_unpack(&reader, sent.bytes, sent.size, &packets[1]) != fate) return false;
    for (int round = 0; fate == HETNET_ACCEPTED && round < HETNET_PASSES; round++) {
      if (!packets[0].bodies[round]) continue;
      for (int which = 0; which < 2; which++) {
        hetnet_take_part(&packets[which], round, hetnet_team[reader.slot].kind, part);
        hetnet_read_part(part, round, numbers[which]);
      }
      if (!are_close(numbers[1], numbers[0], hetnet_forms[round].width)) return false;
    }
  }
  return true;
}

static const char* fault_in(hetnet_agent* agent, const hetnet_vector* vector) {
  static uint8_t packet[HETNET_MAX_PACKET];
  float action[HETNET_MAX_ACTION];
  const hetnet_class* kind = hetnet_classes[agent->kind];
  if (vector->starts_episode) hetnet_reset(agent);
  hetnet_observe(agent, vector->observation, vector->mask, 0);
  for (int round = 0; round < HETNET_ROUNDS; round++) {
    if (!is_like((hetnet_bytes){packet, hetnet_send(agent, packet)}, vector->sent[round])) return "packet";
    for (const hetnet_bytes* heard = vector->heard[round]; heard->bytes; heard++) {
      hetnet_receive(agent, heard->bytes, heard->size);
    }
  }
  if (hetnet_act(agent, action, true) != HETNET_OK) return "status";
  if (!are_close(hetnet_distribution(agent), vector->distribution, kind->distribution.size)) return "distribution";
  return are_close(action, vector->action, kind->action.size) ? NULL : "action";
}

int main(void) {
  static hetnet_agent agent;
  int played = 0, slot = -1;
  for (int index = 0; index < hetnet_vector_count; index++) {
    const hetnet_vector* vector = &hetnet_vectors[index];
    if (vector->slot != slot && hetnet_init(&agent, vector->slot, 0, false) != HETNET_OK) continue;  // another class
    slot = vector->slot;
    const char* fault = fault_in(&agent, vector);
    if (fault) {
      printf("FAILED: in test vector %d, %s has another %s than the Python agent\n", index, hetnet_names[slot], fault);
      return 1;
    }
    played++;
  }
  printf("%d test vectors passed\n", played);
  return !played;
}
