// Vectors of LANES floats, in the compiler's vector extensions. Each build defines LANES and TILE_VECTORS.
#pragma once

#include "calling.h"

constexpr Size kLanes = LANES;
using Vector = float __attribute__((vector_size(4 * LANES)));
using Bits = std::uint32_t __attribute__((vector_size(4 * LANES)));
using Mask = std::int32_t __attribute__((vector_size(4 * LANES)));

inline Vector spread(float value) { return value - Vector{}; }
inline Size round_up(Size size, Size unit) { return (size + unit - 1) / unit * unit; }

inline Vector choose(Mask condition, Vector yes, Vector no) {
  return Vector((condition & Mask(yes)) | (~condition & Mask(no)));
}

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
  __attribute__((noinline)) Vector operator()(const float* row) const {
    Vector value{};
    std::memcpy(&value, row + at, 4 * count);
    return value;
  }
  __attribute__((noinline)) void operator()(float* row, Vector value) const {
    std::memcpy(row + at, &value, 4 * count);
  }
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
  const Vector capped = choose(x > 88.f, spread(88), x);
  const Vector shifted = capped * 1.44269504f + kRounder, n = shifted - kRounder;
  const Vector r = capped - n * 0.693359375f + n * 2.12194440e-4f;  // ln 2 in two parts
  const Vector high = ((r * (1.f / 720) + 1.f / 120) * r + 1.f / 24) * r + 1.f / 6;
  const Vector series = ((high * r + 0.5f) * r + 1.f) * r + 1.f;
  return Vector(Mask(series * Vector((Bits(shifted) + 127) << 23)) & ~(x < -87.f));
}

inline Vector sigmoid(Vector x) { return 1.f / (1.f + exp(-x)); }
inline Vector tanh(Vector x) { return 1.f - 2.f / (1.f + exp(x + x)); }
inline Vector relu(Vector x) { return Vector(Mask(x) & ~(x < 0.f)); }

// For rows as short as an attention head's, where the widest vectors would be half empty.
constexpr Size kShortLanes = std::min<Size>(kLanes, 8);
using Short = float __attribute__((vector_size(4 * kShortLanes)));
using Quad = float __attribute__((vector_size(16)));

inline float dot(const float* a, const float* b, Size size) {
  Short sums{};
  Size at = 0;
  for (; at + kShortLanes <= size; at += kShortLanes) sums += load<Short>(a + at) * load<Short>(b + at);
  Quad quad{sums[0], sums[1], sums[2], sums[3]};
  if (kShortLanes > 4) quad += Quad{sums[kShortLanes - 4], sums[kShortLanes - 3], sums[kShortLanes - 2], sums[kShortLanes - 1]};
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
