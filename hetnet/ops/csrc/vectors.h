// Vectors of LANES floats, in the compiler's vector extensions. Each build defines LANES and TILE_VECTORS.
#pragma once

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "calling.h"

constexpr Size kLanes = LANES;
using Vector = float __attribute__((vector_size(4 * LANES)));
using Bits = std::uint32_t __attribute__((vector_size(4 * LANES)));
using Mask = std::int32_t __attribute__((vector_size(4 * LANES)));

inline Vector spread(float value) { return value - Vector{}; }
inline Size round_up(Size size, Size unit) { return (size + unit - 1) / unit * unit; }

inline Vector choose(Mask condition, Vector yes, Vector no) { return condition ? yes : no; }

// Both keep a NaN in x.
#if LANES == 8  // GCC would compare and then blend
inline Vector at_most(Vector x, float limit) { return _mm256_min_ps(spread(limit), x); }
inline Vector at_least(Vector x, float limit) { return _mm256_max_ps(spread(limit), x); }
#else
inline Vector at_most(Vector x, float limit) { return spread(limit) < x ? spread(limit) : x; }
inline Vector at_least(Vector x, float limit) { return spread(limit) > x ? spread(limit) : x; }
#endif

template <class Type = Vector>
inline Type load(const float* from) {
  Type value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class Type>
inline void store(float* to, Type value) {
  std::memcpy(to, &value, sizeof value);
}

// One vector's worth of a row, or the less that is left at its end.
struct Whole {
  Size at;
  Vector operator()(const float* row) const { return load(row + at); }
  void operator()(float* row, Vector value) const { store(row + at, value); }
};

struct Rest {
  Size at, count;
#if LANES == 16
  __mmask16 mask() const { return (1u << count) - 1; }
  Vector operator()(const float* row) const { return _mm512_maskz_loadu_ps(mask(), row + at); }
  void operator()(float* row, Vector value) const { _mm512_mask_storeu_ps(row + at, mask(), value); }
#elif LANES == 8
  __m256i mask() const { return __m256i(Mask{0, 1, 2, 3, 4, 5, 6, 7} < int(count)); }
  Vector operator()(const float* row) const { return _mm256_maskload_ps(row + at, mask()); }
  // In pieces, since a masked store takes tens of cycles on AMD's CPUs.
  void operator()(float* row, Vector value) const {
    float* to = row + at;
    if (count == 8) return store(to, value);
    __m128 left = _mm256_castps256_ps128(value);
    if (count & 4) store(std::exchange(to, to + 4), std::exchange(left, _mm256_extractf128_ps(value, 1)));
    if (count & 2) store(std::exchange(to, to + 2), _mm_cvtsd_f64(_mm_castps_pd(left)));
    if (count & 1) *to = count & 2 ? left[2] : left[0];
  }
#else
  Vector operator()(const float* row) const {
    return Vector{row[at], count > 1 ? row[at + 1] : 0, count > 2 ? row[at + 2] : 0, count > 3 ? row[at + 3] : 0};
  }
  void operator()(float* row, Vector value) const {
    row[at] = value[0];
    if (count > 1) row[at + 1] = value[1];
    if (count > 2) row[at + 2] = value[2];
    if (count > 3) row[at + 3] = value[3];
  }
#endif
};

// `body` gets each part of a row in turn: part(row) reads it, and part(row, value) writes it.
template <class Body>
__attribute__((always_inline)) inline void for_parts(Size size, Body body) {
  Size at = 0;
  for (; at + kLanes <= size; at += kLanes) body(Whole{at});
  if (at < size) body(Rest{at, size - at});
}

// e^x = 2^n e^r with |r| <= ln(2) / 2, by Taylor's series. It is 0 below e^-87, stays at e^88 above, and keeps a NaN.
inline Vector exp(Vector x) {
  constexpr float kRounder = 12582912;  // 1.5 * 2^23: adding it leaves a whole number in the low bits
  const Vector capped = at_most(x, 88);
  const Vector shifted = capped * 1.44269504f + kRounder, n = shifted - kRounder;
  const Vector r = capped - n * 0.693359375f + n * 2.12194440e-4f;  // ln 2 in two parts
  const Vector high = ((r * (1.f / 720) + 1.f / 120) * r + 1.f / 24) * r + 1.f / 6;
  const Vector series = ((high * r + 0.5f) * r + 1.f) * r + 1.f;
  return x < -87.f ? Vector{} : series * Vector((Bits(shifted) + 127) << 23);
}

// A ratio of polynomials, fitted for the least relative error up to the clamp. It is within 4e-7, and inside (-1, 1).
// Each step waits for the one before, so several vectors go through it side by side.
template <int Count>
__attribute__((always_inline)) inline void tanh_of_each(Vector (&x)[Count]) {
  constexpr float kAbove[] = {1.54896385e-8f, 2.20669448e-5f, 3.58164339e-3f, 0.134528588f, 1.f};
  constexpr float kBelow[] = {8.62372046e-7f, 3.42798445e-4f, 2.62023390e-2f, 0.467861885f, 1.f};
  Vector square[Count], above[Count], below[Count];
#pragma GCC unroll 4
  for (int i = 0; i < Count; ++i) {
    x[i] = at_least(at_most(x[i], 7.9f), -7.9f);
    square[i] = x[i] * x[i], above[i] = spread(kAbove[0]), below[i] = spread(kBelow[0]);
  }
#pragma GCC unroll 16
  for (int at = Count; at < 5 * Count; ++at) {
    const int power = at / Count, i = at % Count;
    above[i] = above[i] * square[i] + kAbove[power];
    below[i] = below[i] * square[i] + kBelow[power];
  }
#pragma GCC unroll 4
  for (int i = 0; i < Count; ++i) x[i] = x[i] * above[i] / below[i];
}

inline Vector tanh(Vector x) {
  Vector one[] = {x};
  tanh_of_each(one);
  return one[0];
}

// For each part of a row, after(part, tanh(before(part))).
template <class Before, class After>
__attribute__((always_inline)) inline void through_tanh(Size size, Before before, After after) {
  Size at = 0;
  for (; at + 2 * kLanes <= size; at += 2 * kLanes) {
    const Whole first{at}, second{at + kLanes};
    Vector x[] = {before(first), before(second)};
    tanh_of_each(x);
    after(first, x[0]), after(second, x[1]);
  }
  for (; at < size; at += kLanes) {
    const Rest part{at, std::min(kLanes, size - at)};
    after(part, tanh(before(part)));
  }
}

// out = sigmoid(a + b), by way of tanh, which is quicker and less exact near 0.
inline void gate(Size size, const float* a, const float* b, float* out) {
  through_tanh(
      size, [&](auto part) { return 0.5f * (part(a) + part(b)); },
      [&](auto part, Vector y) { part(out, 0.5f + 0.5f * y); });
}

inline Vector sigmoid(Vector x) { return 1.f / (1.f + exp(-x)); }
inline Vector relu(Vector x) { return at_least(x, 0); }

// For rows as short as an attention head's, where the widest vectors would be half empty.
constexpr Size kShortLanes = std::min<Size>(kLanes, 8);
using Short = float __attribute__((vector_size(4 * kShortLanes)));
using Quad = float __attribute__((vector_size(16)));

inline float dot(const float* a, const float* b, Size size) {
  Short sums{};
  Size at = 0;
  for (; at + kShortLanes <= size; at += kShortLanes) sums += load<Short>(a + at) * load<Short>(b + at);
  Quad quad{sums[0], sums[1], sums[2], sums[3]};
  if (kShortLanes > 4)
    quad += Quad{sums[kShortLanes - 4], sums[kShortLanes - 3], sums[kShortLanes - 2], sums[kShortLanes - 1]};
  quad += Quad{quad[2], quad[3], quad[2], quad[3]};
  float sum = quad[0] + quad[1];
  for (; at < size; ++at) sum += a[at] * b[at];
  return sum;
}

// out = the sum over k of weights[k * weight_stride] * (the row at rows + k * row_stride)
inline void weighted_sum(float* out, Size size, const float* weights, Size weight_stride, const float* rows,
                         Size row_stride, Size count) {
  Size at = 0;
  for (; at + kShortLanes <= size; at += kShortLanes) {
    Short sum{};
    for (Size k = 0; k < count; ++k) sum += weights[k * weight_stride] * load<Short>(rows + k * row_stride + at);
    store(out + at, sum);
  }
  for (; at < size; ++at) {
    out[at] = 0;
    for (Size k = 0; k < count; ++k) out[at] += weights[k * weight_stride] * rows[k * row_stride + at];
  }
}

inline void add_scaled(float* out, float scale, const float* row, Size size) {
  Size at = 0;
  for (; at + kShortLanes <= size; at += kShortLanes) {
    store(out + at, load<Short>(out + at) + scale * load<Short>(row + at));
  }
  for (; at < size; ++at) out[at] += scale * row[at];
}
