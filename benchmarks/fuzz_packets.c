// Feeds the C agents altered copies of their test vectors' packets. `c_agents.py fuzz` builds it under the sanitizers.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "vectors.h"

enum { PACKETS_A_ROUND = 16, SPARE = 8 };

static size_t below(size_t bound) { return (size_t)rand() % bound; }

// The packet lies in a block of exactly its size, so that reading past its end is caught.
static void feed(hetnet_agent* agent, hetnet_bytes original) {
  size_t size = below(8) ? original.size : below(original.size + SPARE);
  uint8_t* packet = malloc(size + !size);
  for (size_t place = 0; place < size; place++)
    packet[place] = place < original.size ? original.bytes[place] : (uint8_t)rand();
  if (size >= HEADER_SIZE && below(2)) {  // in step with the agent, so that it is read
    memcpy(packet + 8, &agent->episode, 2);
    memcpy(packet + 10, &agent->step, 4);
  }
  for (size_t changes = 1 + below(3); changes && size; changes--) {
    packet[below(below(4) || size < HEADER_SIZE ? size : HEADER_SIZE)] ^= (uint8_t)(below(2) ? 1 << below(8) : rand());
  }
  if (size >= HEADER_SIZE && below(4)) {
    uint16_t checksum = hetnet_checksum(packet, size);
    memcpy(packet + CHECKSUM_AT, &checksum, 2);
  }
  hetnet_receive(agent, packet, size);
  free(packet);
}

int main(int count, char** words) {
  static hetnet_agent agents[HETNET_AGENTS];
  static uint8_t sent[HETNET_MAX_PACKET];
  long wanted = count > 1 ? atol(words[1]) : 0, fed = 0, forbidden = 0, accepted = 0, actions = 0;
  for (int slot = 0; slot < HETNET_AGENTS; slot++) hetnet_init(&agents[slot], slot, 0, true);
  for (int turn = 0; fed < wanted; turn++) {
    const hetnet_vector* vector = &hetnet_vectors[turn % hetnet_vector_count];
    hetnet_agent* agent = &agents[vector->slot];
    float action[HETNET_MAX_ACTION];
    if (vector->starts_episode) hetnet_reset(agent);
    hetnet_observe(agent, vector->observation, vector->mask, 0);
    for (int round = 0; round < HETNET_ROUNDS; round++) {
      hetnet_send(agent, sent);
      for (int packet = 0; packet < PACKETS_A_ROUND; packet++) {
        const hetnet_bytes* heard = hetnet_vectors[below((size_t)hetnet_vector_count)].heard[round];
        if (heard->bytes) feed(agent, *heard), fed++;
      }
    }
    if (hetnet_act(agent, action, false) != HETNET_OK) continue;
    const uint8_t* allowed = vector->mask;
    for (int choice = 0; hetnet_classes[agent->kind]->choices[choice]; choice++) {
      forbidden += !allowed[(int)action[choice]];
      allowed += hetnet_classes[agent->kind]->choices[choice];
    }
    actions++;
  }
  for (int slot = 0; slot < HETNET_AGENTS; slot++) accepted += agents[slot].counts[HETNET_ACCEPTED];
  printf("%ld packets, %ld accepted; %ld actions, %ld forbidden\n", fed, accepted, actions, forbidden);
  return forbidden > 0;
}
