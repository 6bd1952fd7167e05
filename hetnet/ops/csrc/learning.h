// Discounted sums, gradient clipping and Adam. Their reference implementations are scans.py, clipping.py and torch's.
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

// Divide by `steps`, and scale down to `max_norm` unless that is 0. `norm` gets the length before clipping.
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
    const AdamState state = parameters[index];
    const double step = ++*state.step;
    const float pace = lrate / (1 - std::pow(beta1, step)), unbiased = 1 / std::sqrt(1 - std::pow(beta2, step));
#pragma omp simd
    for (Size at = 0; at < state.size; ++at) {
      const float gradient = state.gradient[at];
      state.mean[at] += mean_rate * (gradient - state.mean[at]);
      state.square[at] += square_rate * (gradient * gradient - state.square[at]);
      state.values[at] -= pace * state.mean[at] / (std::sqrt(state.square[at]) * unbiased + least);
    }
  }
}
EXPORT(adam)
