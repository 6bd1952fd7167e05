// The packets that an agent holds, and the team's clock, by which it tells their age. The rules are the Python agent's.
//
// No clock is shared. An agent that finds a teammate a whole step ahead takes on its episode and step. One that has
// restarted and hears nobody cannot, so its packets are dated by when they arrive.
#include <string.h>

#include "internal.h"

enum { DEPTH = HETNET_MAX_AGE + 2 };  // the readable steps, and the next one

// How far their counter is ahead, where both wrap around after so many bits.
static int64_t lead(int64_t theirs, int64_t mine, int bits) {
  uint64_t half = (uint64_t)1 << (bits - 1);
  return (int64_t)(((uint64_t)(theirs - mine) + half) & (2 * half - 1)) - (int64_t)half;
}

static bool is_readable(const hetnet_agent* agent, int64_t sent_at) {
  return sent_at > 0 && sent_at >= agent->began && sent_at >= agent->now - HETNET_MAX_AGE;
}

static void forget(hetnet_sender* sender) { memset(sender->held, 0, sizeof sender->held); }

void hetnet_begin_episode(hetnet_agent* agent) {
  if (agent->step < 0) return;
  agent->episode++;
  agent->step = -1;
  for (size_t slot = 0; slot < sizeof agent->senders / sizeof *agent->senders; slot++) forget(&agent->senders[slot]);
}

void hetnet_begin_step(hetnet_agent* agent, bool starts_life) {
  agent->step++;
  agent->now++;
  if (starts_life) agent->began = agent->now;
}

// Its counters have gone back, which no slow link explains, and yet they keep advancing.
static bool has_restarted(const hetnet_agent* agent, hetnet_sender* sender, uint64_t counters,
                          int64_t episodes_behind) {
  int64_t came_at = sender->behind_came_at - 1;
  bool is_first = !sender->behind_came_at, was_running = sender->is_running;
  if (is_first && counters >= sender->newest && episodes_behind <= 1) return false;
  if (!is_first && counters == sender->behind) return was_running && agent->now == came_at;
  if (!is_first && counters < sender->behind && agent->now <= came_at + HETNET_MAX_AGE) return false;
  // Early in an episode, the last one's packets may still be on their way.
  bool may_run = was_running || (agent->now > came_at && agent->step > HETNET_MAX_AGE);
  sender->is_running = !is_first && counters > sender->behind && may_run;
  sender->behind = counters;
  sender->behind_came_at = agent->now + 1;
  if (sender->is_running && !was_running) forget(sender);  // its new counters may repeat those of its old packets
  return sender->is_running;
}

// The agent has finished `rounds_behind` rounds of this step, so a packet of the next step for one of those does not
// mean that its clock lags. If it `has_read` this step's packets, this one is read a step later.
hetnet_count hetnet_put(hetnet_agent* agent, const hetnet_packet* packet, int rounds_behind, bool has_read) {
  if (!HETNET_ROUNDS) return HETNET_STALE;
  hetnet_sender* sender = &agent->senders[packet->sender];
  int first_round = 0;
  while (first_round < HETNET_PASSES - 1 && !packet->bodies[first_round]) first_round++;
  bool is_early = first_round < rounds_behind;
  int64_t episodes_ahead = lead(packet->episode, agent->episode, 16), their_present = (int64_t)packet->step - is_early;
  if (episodes_ahead > 0 || (episodes_ahead == 0 && lead(their_present, agent->step, 32) > 0)) {
    agent->episode = packet->episode;
    agent->step = their_present;
  }
  uint64_t counters = (uint64_t)packet->episode << 32 | packet->step;
  int64_t sent_at = agent->now + lead(packet->step, agent->step, 32);
  if (episodes_ahead >= 0 && sent_at >= agent->now - HETNET_MAX_AGE + has_read) {
    sender->newest = counters;
    sender->behind_came_at = 0;
    sender->is_running = false;
  } else if (has_restarted(agent, sender, counters, -episodes_ahead)) {
    sent_at = agent->now + is_early - HETNET_LEAST_DELAY;
  } else {
    return HETNET_STALE;
  }
  if (!is_readable(agent, sent_at)) return HETNET_STALE;
  for (int place = 0; place < DEPTH; place++) {
    const hetnet_held* held = &sender->held[place][first_round];
    bool is_same = held->episode == packet->episode && held->step == packet->step;
    if (is_same && is_readable(agent, held->sent_at)) return HETNET_REPEATED;
  }
  for (int round = first_round; round < HETNET_PASSES; round++) {
    if (!packet->bodies[round]) continue;
    hetnet_held* held = &sender->held[sent_at % DEPTH][round];
    held->sent_at = sent_at;
    held->step = packet->step;
    held->episode = packet->episode;
    hetnet_take_part(packet, round, agent->kind, held->part);
  }
  return HETNET_ACCEPTED;
}

// That sender's newest message of the round, or NULL. One that came early waits its turn.
const hetnet_held* hetnet_newest(const hetnet_agent* agent, int sender, int round) {
  for (int64_t sent_at = agent->now - HETNET_LEAST_DELAY; is_readable(agent, sent_at); sent_at--) {
    const hetnet_held* held = &agent->senders[sender].held[sent_at % DEPTH][round];
    if (held->sent_at == sent_at) return held;
  }
  return NULL;
}
