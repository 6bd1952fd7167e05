// Discounted sums, gradient clipping, Adam and SOAP. Their references are scans.py, clipping.py, torch's and soap.py.
#pragma once

#include <cmath>

#include "products.h"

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
__attribute__((noinline)) inline void clip_gradient(Size size, double steps, double max_norm, float* gradient,
                                                    double* norm) {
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

__attribute__((noinline)) inline void adam(Size count, const AdamState* parameters, double lrate, double beta1,
                                           double beta2, double eps) {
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

// `clip_gradient` and then `adam`, unless the gradient or the loss, which is the last of the `totals`, is not finite.
inline void clipped_adam(Size terms, const float* totals, Size size, double steps, double max_norm, float* gradient,
                         double* norm, Size count, const AdamState* parameters, double lrate, double beta1,
                         double beta2, double eps) {
  *norm = NAN;
  if (std::isfinite(totals[terms - 1])) clip_gradient(size, steps, max_norm, gradient, norm);
  if (std::isfinite(*norm)) adam(count, parameters, lrate, beta1, beta2, eps);
}
EXPORT(clipped_adam)

// A parameter as a matrix; a vector has one row. A side that keeps its own axes has null for its two matrices.
struct SoapState {
  Size rows, columns, step;
  float* values;
  const float* gradient;
  float *mean, *square, *left, *left_basis, *right, *right_basis;
};

// out[i, j] = the sum over k of a(i, k) b(j, k)
inline void product(Factor a, Factor b, Size rows, Size columns, Size depth, float* out) {
  Ahead ahead;
  Panels(b, columns, depth, Precision::kFloat32).multiply(a, rows, {}, out, columns, ahead);
}

// Q_L^T M Q_R, or with `back` Q_L M Q_R^T.
inline void rotate(const SoapState& state, bool back, const float* matrix, float* halfway, float* out) {
  const Size rows = state.rows, columns = state.columns;
  const auto basis = [&](const float* data, Size size) { return back ? rows_of(data, size) : columns_of(data, size); };
  if (state.left) {
    float* target = state.right ? halfway : out;
    product(basis(state.left_basis, rows), columns_of(matrix, columns), rows, columns, rows, target);
    matrix = target;
  }
  if (state.right) product(rows_of(matrix, columns), basis(state.right_basis, columns), rows, columns, columns, out);
  if (!state.left && !state.right) std::copy_n(matrix, rows * columns, out);
}

// The running mean of F F^T.
inline void follow(float* statistics, Factor factor, Size size, Size depth, float rate) {
  Scratch<> latest(size * size);
  product(factor, factor, size, size, depth, latest);
  for_parts(size * size,
            [&](auto part) { part(statistics, part(statistics) + rate * (part(latest) - part(statistics))); });
}

inline void soap(Size count, const SoapState* parameters, double lrate, double beta1, double beta2, double eps) {
  const float mean_rate = 1 - beta1, square_rate = 1 - beta2;
  for (Size index = 0; index < count; ++index) {
    const SoapState state = parameters[index];
    const Size size = state.rows * state.columns;
    const double unbiased = std::sqrt(1 - std::pow(beta2, state.step));
    const float pace = lrate * unbiased / (1 - std::pow(beta1, state.step)), least = eps * unbiased;
    Scratch<> halfway(size), mean(size), gradient(size);
    for_parts(size, [&](auto part) {
      part(state.mean, part(state.mean) + mean_rate * (part(state.gradient) - part(state.mean)));
    });
    rotate(state, false, state.mean, halfway, mean);
    rotate(state, false, state.gradient, halfway, gradient);
#pragma omp simd
    for (Size at = 0; at < size; ++at) {
      state.square[at] += square_rate * (gradient[at] * gradient[at] - state.square[at]);
      mean[at] /= std::sqrt(state.square[at]) + least;
    }
    float* direction = gradient;
    rotate(state, true, mean, halfway, direction);
    for_parts(size, [&](auto part) { part(state.values, part(state.values) - pace * part(direction)); });
    if (state.left) follow(state.left, rows_of(state.gradient, state.columns), state.rows, state.columns, square_rate);
    if (state.right)
      follow(state.right, columns_of(state.gradient, state.columns), state.columns, state.rows, square_rate);
  }
}
EXPORT(soap)
