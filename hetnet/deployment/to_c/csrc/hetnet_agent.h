// One agent of an exported hetnet team, in C99. It needs no heap, and no library but libm.
//
//   static hetnet_agent agent;
//   hetnet_init(&agent, slot, seed, true);
//   hetnet_reset(&agent);                          // at the start of an episode
//   hetnet_observe(&agent, observation, mask, 0);  // then, on each step:
//   for (int round = 0; round < HETNET_ROUNDS; round++) {
//     broadcast(packet, hetnet_send(&agent, packet));
//     while ((size = heard(packet))) hetnet_receive(&agent, packet, size);
//   }
//   hetnet_status status = hetnet_act(&agent, action, false);
//
// With a delay, also pass on what has come in just before hetnet_send. With none, wait for this round's packets.
// Compile with -DHETNET_CLASS=N to leave out the networks of all other classes.
#ifndef HETNET_AGENT_H
#define HETNET_AGENT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// TEAM

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
  HETNET_OK,
  HETNET_FALLBACK,     // the reading was not finite, and the action is the fallback
  HETNET_BAD_READING,  // the reading was not finite, and there is no fallback, so there is no action
  HETNET_NO_ACTION,    // the agent is absent, or waits for its turn
  HETNET_MISUSE        // a call out of order, or a slot that this build lacks
} hetnet_status;

// What became of a packet. `counts` has one entry for each, and one for the bad readings.
typedef enum {
  HETNET_ACCEPTED,
  HETNET_DAMAGED,
  HETNET_FOREIGN,
  HETNET_OWN,
  HETNET_NOT_FINITE,
  HETNET_STALE,
  HETNET_REPEATED,
  HETNET_BAD_READINGS,
  HETNET_COUNTS
} hetnet_count;

// The flags of hetnet_observe. An agent that is absent needs no observation, and nor does one that waits.
enum { HETNET_ABSENT = 1, HETNET_NEW_LIFE = 2, HETNET_WAITING = 4 };

typedef struct {
  int64_t sent_at;  // in the receiver's own count of its steps; 0 for an empty place
  uint32_t step;
  uint16_t episode;
  uint8_t part[HETNET_MAX_PART];  // what this agent's class reads of it
} hetnet_held;

typedef struct {
  uint64_t newest, behind;  // counters: the episode, then the step
  int64_t behind_came_at;   // 0 unless its counters lag
  bool is_running;
  hetnet_held held[HETNET_MAX_AGE + 2][HETNET_PASSES + !HETNET_PASSES];
} hetnet_sender;

// Only `counts` is for reading. The rest is here so that the agent can be a static variable.
typedef struct {
  uint32_t counts[HETNET_COUNTS];
  int slot, kind, sends, stages_run;
  bool is_ready, noisy, active, observed, waits, is_spoilt, has_fallback;
  uint64_t random;
  uint16_t episode;
  int64_t step, now, began;
  float fallback[HETNET_MAX_ACTION];
  hetnet_sender senders[HETNET_ROUNDS ? HETNET_AGENTS : 1];
  float arrays[HETNET_FLOATS];
} hetnet_agent;

// Each slot's name.
extern const char* const hetnet_names[HETNET_AGENTS];

// With `noisy`, binary messages and gates are sampled, as in training. Without it, they are the likeliest.
// If it fails, so does every hetnet_observe and hetnet_act.
hetnet_status hetnet_init(hetnet_agent* agent, int slot, uint32_t seed, bool noisy);

// The action to give when a reading is not finite; NULL for none.
void hetnet_set_fallback(hetnet_agent* agent, const float* action);

void hetnet_reset(hetnet_agent* agent);

// `observation` is flat, as gymnasium.spaces.flatten lays it out. `mask` has a flag for each option, or is NULL.
hetnet_status hetnet_observe(hetnet_agent* agent, const float* observation, const uint8_t* mask, unsigned flags);

// Returns the packet's size, which is 0 if the agent keeps silent.
size_t hetnet_send(hetnet_agent* agent, uint8_t packet[HETNET_MAX_PACKET]);

// Any bytes, in any order and at any time. What cannot be used is counted and ignored.
hetnet_count hetnet_receive(hetnet_agent* agent, const uint8_t* packet, size_t size);

// Ends the step. The action has each discrete choice as an index from 0, then each Box number in its own units.
hetnet_status hetnet_act(hetnet_agent* agent, float* action, bool greedy);

// Behind the last action: each discrete choice's logits, then the means of the Box numbers, scaled to -1 to 1.
const float* hetnet_distribution(const hetnet_agent* agent);

size_t hetnet_agent_size(void);

#ifdef __cplusplus
}
#endif
#endif
