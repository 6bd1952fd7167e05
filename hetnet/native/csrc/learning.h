// Returns, PPO's loss, clipping and Adam. The twins are in learning/ and parallel/flat.py.
#pragma once

#include <cmath>

#include "vectors.h"

// out[t] = terms[t] + carry[t] out[t + 1], from the last step back; or with out[t - 1], from `start` on.
inline void running_sum(Size steps, Size size, const float* terms, const float* carry, const float* start, float* out) {
  const float* neighbour = start;
  for (Size done = 0; done < steps; ++done) {
    const Size at = (start ? done : steps - 1 - done) * size;
    for_parts(size, [&](auto part) {
      part(out + at, neighbour ? part(terms + at) + part(carry + at) * part(neighbour) : part(terms + at));
    });
    neighbour = out + at;
  }
}
EXPORT(running_sum)

// `slope` is the loss's derivative by `log_prob`.
inline void clipped_surrogate(Size size, double clip_ratio, const float* log_prob, const float* old_log_prob,
                              const float* advantage, float* loss, float* slope) {
  const Vector low = spread(1 - clip_ratio), high = spread(1 + clip_ratio);
  for_parts(size, [&](auto part) {
    const Vector change = part(log_prob) - part(old_log_prob), ratio = exp(at_most(change, 20));
    const Vector plain = ratio * part(advantage);
    const Vector clipped = choose(ratio < low, low, choose(ratio > high, high, ratio)) * part(advantage);
    part(loss, -choose(clipped < plain, clipped, plain));
    part(slope, choose((clipped < plain) | (change > 20.f), Vector{}, -plain));
  });
}
EXPORT(clipped_surrogate)

// Divide by `steps`, and scale down to `max_norm` unless that is 0. `norm` gets the length between the two.
inline void clip_gradient(Size size, double steps, double max_norm, float* gradient, double* norm) {
  double squares = 0;
#pragma omp simd reduction(+ : squares)
  for (Size at = 0; at < size; ++at) squares += double(gradient[at]) * gradient[at];
  *norm = std::sqrt(squares) / steps;
  const float scale = (0 < max_norm && max_norm < *norm ? max_norm / *norm : 1) / steps;
  for_parts(size, [&](auto part) { part(gradient, part(gradient) * scale); });
}
EXPORT(clip_gradient)

struct AdamState {
  Size size;
  float* values;
  const float* gradient;
  float *mean, *square, *step;
};

inline void adam(Size count, const AdamState* parameters, double lrate, double beta1, double beta2, double eps) {
  const float mean_rate = 1 - beta1, square_rate = 1 - beta2, least = eps;
  for (Size index = 0; index < count; ++index) {
    const AdamState it = parameters[index];
    const double step = ++*it.step;
    const float pace = lrate / (1 - std::pow(beta1, step)), unbiased = 1 / std::sqrt(1 - std::pow(beta2, step));
#pragma omp simd
    for (Size at = 0; at < it.size; ++at) {
      const float gradient = it.gradient[at];
      it.mean[at] += mean_rate * (gradient - it.mean[at]);
      it.square[at] += square_rate * (gradient * gradient - it.square[at]);
      it.values[at] -= pace * it.mean[at] / (std::sqrt(it.square[at]) * unbiased + least);
    }
  }
}
EXPORT(adam)
