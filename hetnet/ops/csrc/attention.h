// Attention over an inbox. The reference implementations, with the equations, are in ops/attention.py.
#pragma once

#include <limits>

#include "vectors.h"

constexpr float kUnheard = -std::numeric_limits<float>::infinity();  // as a score
constexpr float kNegativeSlope = 0.2f;

// In place. A row with nobody heard becomes zeros.
inline void softmax_rows(float* scores, Size rows, Size size) {
  for (float* row = scores; row < scores + rows * size; row += size) {
    float highest = std::numeric_limits<float>::lowest();
    for (Size k = 0; k < size; ++k) highest = std::max(highest, row[k]);
    for (Size k = 0; k < size; ++k) row[k] -= highest;
  }
  for_parts(rows * size, [&](auto part) { part(scores, exp(part(scores))); });
  for (float* row = scores; row < scores + rows * size; row += size) {
    float total = 0;
    for (Size k = 0; k < size; ++k) total += row[k];
    const float share = total == 0 ? 0 : 1 / total;
    for (Size k = 0; k < size; ++k) row[k] *= share;
  }
}

inline void masked_softmax(Size rows, Size size, const float* scores, const Flag* mask, float* weights) {
  for (Size at = 0; at < rows * size; ++at) weights[at] = mask[at] ? scores[at] : kUnheard;
  softmax_rows(weights, rows, size);
}
EXPORT(masked_softmax)

inline void masked_softmax_backward(Size rows, Size size, const float* weights, const float* grad, float* grad_scores) {
  for (Size first = 0; first < rows * size; first += size) {
    float mean = 0;
    for (Size at = first; at < first + size; ++at) mean += weights[at] * grad[at];
    for (Size at = first; at < first + size; ++at) grad_scores[at] = weights[at] * (grad[at] - mean);
  }
}
EXPORT(masked_softmax_backward)

// out[g, j, k] = queries[g, j] . keys[g, k]
inline void pair_dots(Size graphs, Size receivers, Size senders, Size width, const float* queries, const float* keys,
                      float* out) {
  for (Size g = 0; g < graphs; ++g) {
    for (Size j = g * receivers; j < (g + 1) * receivers; ++j) {
      for (Size k = g * senders; k < (g + 1) * senders; ++k) *out++ = dot(queries + j * width, keys + k * width, width);
    }
  }
}
EXPORT(pair_dots)

// out[g, j] = the sum over k of weights[g, j, k] values[g, k]; or of weights[g, k, j], if `transposed`.
inline void mix(Size graphs, Size targets, Size sources, Size width, Size transposed, const float* weights,
                const float* values, float* out) {
  for (Size g = 0; g < graphs; ++g) {
    for (Size j = 0; j < targets; ++j) {
      weighted_sum(out + (g * targets + j) * width, width,
                   weights + g * targets * sources + (transposed ? j : j * sources), transposed ? targets : 1,
                   values + g * sources * width, width, sources);
    }
  }
}
EXPORT(mix)

// out[head, agent] = vectors[head] . agents[agent, head]
inline void score_ends(const float* agents, Size count, const float* vectors, Size heads, Size size, float* out) {
  for (Size agent = 0; agent < count; ++agent) {
    for (Size head = 0; head < heads; ++head) {
      out[head * count + agent] = dot(agents + (agent * heads + head) * size, vectors + head * size, size);
    }
  }
}

// total += a b, element by element
inline void add_product(float* total, const float* a, const float* b, Size size) {
  for_parts(size, [&](auto part) { part(total, part(total) + part(a) * part(b)); });
}

// A stride is from one graph to the next, and 0 where all share one. `links` may be null, for all, and so may `w`.
// `ends` is [graphs, heads * (receivers + senders)], and `weights` [graphs, receivers, heads, senders].
inline void attend(Size graphs, Size receivers, Size senders, Size heads, Size size, const float* own, Size own_stride,
                   const float* messages, const float* u, const float* v, const float* w, const Flag* links,
                   Size links_stride, float* heard, float* weights, float* ends) {
  const Size width = heads * size, pairs = receivers * heads * senders;
  const Size block = std::max<Size>(1, 4096 / (senders * width + 1));  // the messages stay in the cache
  Scratch<> query(width);
  for (Size first = 0; first < graphs; first += block) {
    const Size last = std::min(graphs, first + block);
    float* score = weights + first * pairs;
    for (Size g = first; g < last; ++g) {
      float *by_receiver = ends + g * heads * (receivers + senders), *by_sender = by_receiver + heads * receivers;
      score_ends(own + g * own_stride, receivers, u, heads, size, by_receiver);
      score_ends(messages + g * senders * width, senders, v, heads, size, by_sender);
      for (Size j = 0; j < receivers; ++j) {
        const Flag* linked = links ? links + g * links_stride + j * senders : nullptr;
        const float* receiver = own + g * own_stride + j * width;
        if (w) for_parts(width, [&](auto part) { part(&query[0], part(w) * part(receiver)); });
        for (Size head = 0; head < heads; ++head) {
          for (Size k = 0; k < senders; ++k) {
            const float sum = by_receiver[head * receivers + j] + by_sender[head * senders + k];
            const float* message = messages + (g * senders + k) * width + head * size;
            const float match = w ? dot(&query[head * size], message, size) : 0;
            // A branch would be unpredictable.
            const float options[] = {kUnheard, std::max(sum, kNegativeSlope * sum) + match};
            *score++ = options[!linked || linked[k]];
          }
        }
      }
    }
    softmax_rows(weights + first * pairs, (last - first) * receivers * heads, senders);
    for (Size g = first; g < last; ++g) {
      for (Size j = g * receivers; j < (g + 1) * receivers; ++j) {
        for (Size head = 0; head < heads; ++head) {
          weighted_sum(heard + j * width + head * size, size, weights + (j * heads + head) * senders, 1,
                       messages + g * senders * width + head * size, width, senders);
        }
      }
    }
  }
}
EXPORT(attend)

inline void attend_backward(Size graphs, Size receivers, Size senders, Size heads, Size size, const float* own,
                            Size own_stride, const float* messages, const float* u, const float* v, const float* w,
                            const float* weights, const float* ends, const float* grad_heard, float* grad_own,
                            float* grad_messages, float* grad_u, float* grad_v, float* grad_w) {
  constexpr float kSlopes[] = {kNegativeSlope, 1};
  const Size width = heads * size;
  std::fill_n(grad_own, (own_stride ? graphs : 1) * receivers * width, 0.f);
  std::fill_n(grad_u, width, 0.f);
  std::fill_n(grad_v, width, 0.f);
  if (w) std::fill_n(grad_w, width, 0.f);
  Scratch<> grad_weights(senders), grad_by_sender(senders), grad_scores(receivers * senders), part_sum(size);
  float* const total = &part_sum[0];
  for (Size g = 0; g < graphs; ++g) {
    const float *by_receiver = ends + g * heads * (receivers + senders), *by_sender = by_receiver + heads * receivers;
    for (Size head = 0; head < heads; ++head) {
      const Size column = head * size, sent = g * senders * width + column;
      const float* grad = grad_heard + g * receivers * width + column;
      const float* weight = weights + (g * receivers * heads + head) * senders;
      for (Size j = 0; j < receivers; ++j) {
        const float* row = weight + j * heads * senders;
        float mean = 0, grad_by_receiver = 0;
        for (Size k = 0; k < senders; ++k) {
          grad_weights[k] = dot(grad + j * width, messages + sent + k * width, size);
          mean += row[k] * grad_weights[k];
        }
        for (Size k = 0; k < senders; ++k) {
          const float slope = kSlopes[by_receiver[head * receivers + j] + by_sender[head * senders + k] > 0];
          grad_scores[j * senders + k] = row[k] * (grad_weights[k] - mean);
          const float grad_sum = grad_scores[j * senders + k] * slope;
          grad_by_receiver += grad_sum;
          grad_by_sender[k] = (j ? grad_by_sender[k] : 0) + grad_sum;
        }
        const Size mine = g * own_stride + j * width + column;
        add_scaled(grad_own + mine, grad_by_receiver, u + column, size);
        add_scaled(grad_u + column, grad_by_receiver, own + mine, size);
        if (!w) continue;
        weighted_sum(total, size, &grad_scores[j * senders], 1, messages + sent, width, senders);
        add_product(grad_own + mine, total, w + column, size);
        add_product(grad_w + column, total, own + mine, size);
      }
      for (Size k = 0; k < senders; ++k) {
        float* grad_message = grad_messages + sent + k * width;
        weighted_sum(grad_message, size, weight + k, heads * senders, grad, width, receivers);
        add_scaled(grad_message, grad_by_sender[k], v + column, size);
        add_scaled(grad_v + column, grad_by_sender[k], messages + sent + k * width, size);
        if (!w) continue;
        weighted_sum(total, size, &grad_scores[k], senders, own + g * own_stride + column, width, receivers);
        add_product(grad_message, total, w + column, size);
      }
    }
  }
}
EXPORT(attend_backward)
