// Packets: a header of 16 bytes, then the messages of one round or of several. They are the Python agent's.
#include <string.h>

#include "internal.h"

static uint32_t get(const uint8_t* bytes, int count) {
  uint32_t value = 0;
  while (count--) value = value << 8 | bytes[count];
  return value;
}

static void put(uint8_t* bytes, int count, uint32_t value) {
  for (int place = 0; place < count; place++) bytes[place] = (uint8_t)(value >> 8 * place);
}

static bool get_bit(const uint8_t* bytes, int place) { return bytes[place / 8] >> (7 - place % 8) & 1; }

static void put_bit(uint8_t* bytes, int place, bool bit) {
  bytes[place / 8] = (uint8_t)((place % 8 ? bytes[place / 8] : 0) | bit << (7 - place % 8));
}

// Of a sender's message, the numbers that come before the part for that class.
static int numbers_before(int round, int sender_kind, int kind) {
  int parts = 0;
  for (int earlier = 0; earlier < kind; earlier++) parts += hetnet_addresses[sender_kind][earlier];
  return hetnet_forms[round].width * (hetnet_forms[round].addressed ? parts : kind == HETNET_CLASSES);
}

static size_t body_size(int round, int sender_kind) {
  size_t count = (size_t)numbers_before(round, sender_kind, HETNET_CLASSES);
  return hetnet_forms[round].binary ? (count + 7) / 8 : 4 * count;
}

// CRC-16/CCITT-FALSE, over all but the checksum's own place.
uint16_t hetnet_checksum(const uint8_t* packet, size_t size) {
  unsigned crc = 0xFFFF;
  for (size_t place = 0; place < size; place++) {
    if (place == CHECKSUM_AT || place == CHECKSUM_AT + 1) continue;
    crc ^= (unsigned)packet[place] << 8;
    for (int bit = 0; bit < 8; bit++) crc = (crc << 1 ^ (crc & 0x8000 ? 0x1021 : 0)) & 0xFFFF;
  }
  return (uint16_t)crc;
}

size_t hetnet_pack(const hetnet_agent* agent, int first_round, int last_round, uint8_t* packet) {
  size_t size = HEADER_SIZE;
  uint32_t rounds = 0;
  for (int round = first_round; round <= last_round; round++) {
    const hetnet_round_arrays* arrays = &hetnet_classes[agent->kind]->rounds[round];
    if (agent->arrays[arrays->send.start] == 0) continue;
    for (int place = 0; place < arrays->message.size; place++) {
      const float* number = &agent->arrays[arrays->message.start + place];
      uint32_t bits;
      memcpy(&bits, number, 4);
      if (hetnet_forms[round].binary) {
        put_bit(packet + size, place, *number > 0.5f);
      } else {
        put(packet + size + 4 * place, 4, bits);
      }
    }
    rounds |= 1u << round;
    size += body_size(round, agent->kind);
  }
  if (!rounds) return 0;
  put(packet, 4, HETNET_POLICY);
  put(packet + 4, 2, (uint32_t)agent->slot);
  put(packet + 6, 2, rounds);
  put(packet + 8, 2, agent->episode);
  put(packet + 10, 4, (uint32_t)agent->step);
  put(packet + CHECKSUM_AT, 2, hetnet_checksum(packet, size));
  return size;
}

hetnet_count hetnet_unpack(const hetnet_agent* agent, const uint8_t* data, size_t size, hetnet_packet* packet) {
  if (size < HEADER_SIZE) return HETNET_DAMAGED;
  if (get(data, 4) != HETNET_POLICY) return HETNET_FOREIGN;
  uint32_t rounds = get(data + 6, 2);
  *packet = (hetnet_packet){(int)get(data + 4, 2), (uint16_t)get(data + 8, 2), get(data + 10, 4), {NULL}};
  if (packet->sender == agent->slot) return HETNET_OWN;
  if (packet->sender >= HETNET_AGENTS || !rounds || rounds >> HETNET_PASSES) return HETNET_DAMAGED;
  if (size > HETNET_MAX_PACKET || get(data + CHECKSUM_AT, 2) != hetnet_checksum(data, size)) return HETNET_DAMAGED;
  size_t start = HEADER_SIZE;
  bool is_bounded = true;
  for (int round = 0; round < HETNET_PASSES; round++) {
    if (!(rounds >> round & 1)) continue;
    size_t end = start + body_size(round, hetnet_team[packet->sender].kind);
    if (end > size) return HETNET_DAMAGED;
    // A float's last byte tells whether it is finite and under 2^21. A larger one could overflow the networks.
    for (size_t last = start + 3; last < end && !hetnet_forms[round].binary; last += 4) {
      is_bounded &= (data[last] & 0x7F) < 0x4A;
    }
    packet->bodies[round] = data + start;
    start = end;
  }
  if (start != size) return HETNET_DAMAGED;
  if (!is_bounded) return HETNET_NOT_FINITE;
  return hetnet_team[packet->sender].side == hetnet_team[agent->slot].side ? HETNET_ACCEPTED : HETNET_FOREIGN;
}

void hetnet_take_part(const hetnet_packet* packet, int round, int kind, uint8_t* part) {
  int start = numbers_before(round, hetnet_team[packet->sender].kind, kind), width = hetnet_forms[round].width;
  if (hetnet_forms[round].binary) {
    for (int place = 0; place < width; place++) put_bit(part, place, get_bit(packet->bodies[round], start + place));
  } else {
    memcpy(part, packet->bodies[round] + 4 * start, 4 * (size_t)width);
  }
}

void hetnet_read_part(const uint8_t* part, int round, float* numbers) {
  for (int place = 0; place < hetnet_forms[round].width; place++) {
    if (hetnet_forms[round].binary) {
      numbers[place] = get_bit(part, place);
    } else {
      uint32_t bits = get(part + 4 * place, 4);
      memcpy(&numbers[place], &bits, 4);
    }
  }
}
