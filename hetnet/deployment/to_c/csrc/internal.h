// What the parts of the agent share. A program includes only hetnet_agent.h.
#ifndef HETNET_INTERNAL_H
#define HETNET_INTERNAL_H

#include "hetnet_agent.h"

enum { HEADER_SIZE = 16, CHECKSUM_AT = 14, SOME_ROUNDS = HETNET_PASSES + !HETNET_PASSES };

typedef struct {
  int start, size;  // within the agent's `arrays`
} hetnet_span;

typedef struct {
  hetnet_span inbox, heard, age, in_range, message, send;
} hetnet_round_arrays;

typedef struct {
  void (*stages[HETNET_PASSES + 1])(float* arrays);  // stage k absorbs round k - 1 and emits round k
  hetnet_span observation, action_mask, index, exploration, action, distribution, memory, next_memory, uniform, normal;
  hetnet_round_arrays rounds[SOME_ROUNDS];
  int choices[HETNET_MAX_ACTION + 1];  // the options of each discrete choice, then 0
} hetnet_class;

typedef struct {
  int width;
  bool binary, addressed;
} hetnet_form;

typedef struct {
  int kind, side, index;
} hetnet_member;

typedef struct {
  int sender;
  uint16_t episode;
  uint32_t step;
  const uint8_t* bodies[SOME_ROUNDS];  // NULL for a round that it lacks
} hetnet_packet;

// networks.c
extern const hetnet_class* const hetnet_classes[HETNET_CLASSES];
extern const hetnet_form hetnet_forms[SOME_ROUNDS];
extern const hetnet_member hetnet_team[HETNET_AGENTS];
extern const bool hetnet_addresses[HETNET_CLASSES][HETNET_CLASSES];  // by sender: the classes that get a part each

// packets.c
uint16_t hetnet_checksum(const uint8_t* packet, size_t size);
size_t hetnet_pack(const hetnet_agent* agent, int first_round, int last_round, uint8_t* packet);
hetnet_count hetnet_unpack(const hetnet_agent* agent, const uint8_t* data, size_t size, hetnet_packet* packet);
void hetnet_take_part(const hetnet_packet* packet, int round, int kind, uint8_t* part);
void hetnet_read_part(const uint8_t* part, int round, float* numbers);

// mailbox.c
void hetnet_begin_episode(hetnet_agent* agent);
void hetnet_begin_step(hetnet_agent* agent, bool starts_life);
hetnet_count hetnet_put(hetnet_agent* agent, const hetnet_packet* packet, int rounds_behind, bool has_read);
const hetnet_held* hetnet_newest(const hetnet_agent* agent, int sender, int round);

#endif
