// One agent's loop: it observes, trades packets and acts. Its networks are stages over one array of floats.
#include <math.h>
#include <string.h>

#include "internal.h"

#define BUNDLES (HETNET_LEAST_DELAY > 0)  // a step's rounds all travel in one packet

static float* at(hetnet_agent* agent, hetnet_span span) { return agent->arrays + span.start; }

static void fill(hetnet_agent* agent, hetnet_span span, float value) {
  for (int place = 0; place < span.size; place++) at(agent, span)[place] = value;
}

static bool all_finite(const float* numbers, int count) {
  for (int place = 0; place < count; place++) {
    if (!isfinite(numbers[place])) return false;
  }
  return true;
}

// Strictly between 0 and 1, by SplitMix64 (Steele et al., 2014).
static float uniform(hetnet_agent* agent) {
  uint64_t mixed = agent->random += 0x9E3779B97F4A7C15u;
  mixed = (mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9u;
  mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EBu;
  return ((float)(uint32_t)(mixed >> 41) + 0.5f) / (1 << 23);
}

static float normal(hetnet_agent* agent) {
  float radius = sqrtf(-2 * logf(uniform(agent)));
  return radius * cosf(6.2831853f * uniform(agent));
}

size_t hetnet_agent_size(void) { return sizeof(hetnet_agent); }

hetnet_status hetnet_init(hetnet_agent* agent, int slot, uint32_t seed, bool noisy) {
  memset(agent, 0, sizeof *agent);
  if (slot < 0 || slot >= HETNET_AGENTS || !hetnet_classes[hetnet_team[slot].kind]) return HETNET_MISUSE;
  agent->is_ready = true;
  agent->slot = slot;
  agent->kind = hetnet_team[slot].kind;
  agent->noisy = noisy;
  agent->step = -1;
  agent->random = (uint64_t)seed << 32 | (uint64_t)slot;  // teammates with one seed must still draw other numbers
  const hetnet_class* kind = hetnet_classes[agent->kind];
  fill(agent, kind->uniform, 0.5f);
  if (kind->index.size) at(agent, kind->index)[hetnet_team[slot].index] = 1;
  return HETNET_OK;
}

void hetnet_set_fallback(hetnet_agent* agent, const float* action) {
  agent->has_fallback = action && agent->is_ready;
  if (!agent->has_fallback) return;
  memcpy(agent->fallback, action, sizeof(float) * (size_t)hetnet_classes[agent->kind]->action.size);
}

void hetnet_reset(hetnet_agent* agent) {
  hetnet_begin_episode(agent);
  agent->active = agent->observed = false;
  agent->sends = 0;
}

hetnet_status hetnet_observe(hetnet_agent* agent, const float* observation, const uint8_t* mask, unsigned flags) {
  const hetnet_class* kind = hetnet_classes[agent->kind];
  bool active = !(flags & HETNET_ABSENT), starts_life = (flags & HETNET_NEW_LIFE) || !(active && agent->active);
  if (!agent->is_ready || (active && !observation && !(flags & HETNET_WAITING))) return HETNET_MISUSE;
  agent->is_spoilt = active && observation && !all_finite(observation, kind->observation.size);
  if (active && observation && !agent->is_spoilt) {
    memcpy(at(agent, kind->observation), observation, sizeof(float) * (size_t)kind->observation.size);
    for (int place = 0; place < kind->action_mask.size; place++)
      at(agent, kind->action_mask)[place] = !mask || mask[place];
  }
  hetnet_begin_step(agent, starts_life);
  if (starts_life) fill(agent, kind->memory, 0);
  for (int place = 0; agent->noisy && place < kind->uniform.size; place++)
    at(agent, kind->uniform)[place] = uniform(agent);
  for (int place = 0; agent->noisy && place < kind->normal.size; place++)
    at(agent, kind->normal)[place] = normal(agent);
  agent->active = active;
  agent->waits = flags & HETNET_WAITING;
  agent->observed = true;
  agent->sends = agent->stages_run = 0;
  return agent->is_spoilt ? HETNET_BAD_READING : HETNET_OK;
}

static void fill_inbox(hetnet_agent* agent, int round) {
  const hetnet_round_arrays* arrays = &hetnet_classes[agent->kind]->rounds[round];
  fill(agent, arrays->inbox, 0);
  for (int sender = 0; HETNET_ROUNDS && sender < HETNET_AGENTS; sender++) {
    const hetnet_held* held = hetnet_newest(agent, sender, round);
    bool is_teammate = sender != agent->slot && hetnet_team[sender].side == hetnet_team[agent->slot].side;
    if (held) hetnet_read_part(held->part, round, at(agent, arrays->inbox) + sender * hetnet_forms[round].width);
    at(agent, arrays->heard)[sender] = held != NULL;
    at(agent, arrays->age)[sender] = held ? (float)(int)(agent->now - held->sent_at) : 0;
    at(agent, arrays->in_range)[sender] = held || (HETNET_EXPECTS_EVERYONE && is_teammate);
  }
}

// A bundle's rounds are all read before its first is sent.
static void run_through(hetnet_agent* agent, int last) {
  for (; agent->stages_run <= last; agent->stages_run++) {
    for (int round = 0; round < HETNET_PASSES; round++) {
      if (agent->stages_run == (BUNDLES ? 0 : round + 1)) fill_inbox(agent, round);
    }
    hetnet_classes[agent->kind]->stages[agent->stages_run](agent->arrays);
  }
}

size_t hetnet_send(hetnet_agent* agent, uint8_t packet[HETNET_MAX_PACKET]) {
  if (!agent->observed || agent->sends >= HETNET_ROUNDS) return 0;
  int first = agent->sends++, last = BUNDLES ? HETNET_PASSES - 1 : first;
  if (!agent->active || agent->is_spoilt) return 0;
  run_through(agent, last);
  return hetnet_pack(agent, first, last, packet);
}

hetnet_count hetnet_receive(hetnet_agent* agent, const uint8_t* data, size_t size) {
  if (!agent->is_ready) return HETNET_FOREIGN;
  hetnet_packet packet;
  hetnet_count fate = hetnet_unpack(agent, data, size, &packet);
  int rounds_behind = !agent->observed ? HETNET_PASSES : agent->sends > 0 ? agent->sends - 1 : 0;
  if (fate == HETNET_ACCEPTED) fate = hetnet_put(agent, &packet, rounds_behind, BUNDLES && agent->sends > 0);
  agent->counts[fate]++;
  return fate;
}

// Whatever the logits have come to, a choice stays within its mask.
static void keep_within_mask(hetnet_agent* agent, float* action) {
  const hetnet_class* kind = hetnet_classes[agent->kind];
  const float* allowed = at(agent, kind->action_mask);
  for (const int* options = kind->choices; *options; allowed += *options++, action++) {
    for (int option = 0; option < *options && allowed[(int)*action] == 0; option++) {
      if (allowed[option] != 0) *action = (float)option;
    }
  }
}

hetnet_status hetnet_act(hetnet_agent* agent, float* action, bool greedy) {
  if (!agent->observed) return HETNET_MISUSE;
  const hetnet_class* kind = hetnet_classes[agent->kind];
  size_t action_bytes = sizeof(float) * (size_t)kind->action.size;
  agent->observed = false;
  if (!agent->active || agent->waits) return HETNET_NO_ACTION;
  if (!agent->is_spoilt) {
    for (int place = 0; place < kind->exploration.size; place++) {
      bool is_option = place < kind->action_mask.size;
      at(agent, kind->exploration)[place] = greedy ? 0 : is_option ? -logf(-logf(uniform(agent))) : normal(agent);
    }
    run_through(agent, HETNET_PASSES);
    // A finite reading may still be so large that the networks overflow.
    agent->is_spoilt = !all_finite(at(agent, kind->next_memory), kind->next_memory.size) ||
                       !all_finite(at(agent, kind->action), kind->action.size);
  }
  if (agent->is_spoilt) {
    agent->counts[HETNET_BAD_READINGS]++;
    if (agent->has_fallback) memcpy(action, agent->fallback, action_bytes);
    return agent->has_fallback ? HETNET_FALLBACK : HETNET_BAD_READING;
  }
  memcpy(at(agent, kind->memory), at(agent, kind->next_memory), sizeof(float) * (size_t)kind->memory.size);
  memcpy(action, at(agent, kind->action), action_bytes);
  keep_within_mask(agent, action);
  return HETNET_OK;
}

const float* hetnet_distribution(const hetnet_agent* agent) {
  return agent->is_ready ? agent->arrays + hetnet_classes[agent->kind]->distribution.start : NULL;
}
