// Torch's operations on each element, for recorded programs. All operands are first brought to one type.
#pragma once

#include <cmath>

#include "layouts.h"
#include "vectors.h"

template <class Item>
using Loop = void (*)(Size, Item*, const Item*, const Item*, const Item*);

struct Operand {
  const void* data;
  const Layout* layout;  // null for an operand that the operation does not have
};

// With no `loop`, it copies.
template <class Item>
__attribute__((noinline)) void for_chunks(Loop<Item> loop, Size size, void* out, const Layout& out_layout,
                                          const Operand (&operands)[3]) {
  const auto whole = [&](const Operand& operand) {
    return operand.layout ? in_place<Item>(operand.data, *operand.layout, 0, size) : nullptr;
  };
  Item* all = whole({out, &out_layout});
  if (all && std::all_of(operands, operands + 3, [&](const Operand& arg) { return !arg.layout || whole(arg); })) {
    if (loop) return loop(size, all, whole(operands[0]), whole(operands[1]), whole(operands[2]));
    return void(std::memmove(all, whole(operands[0]), size * sizeof(Item)));
  }
  alignas(64) Item buffers[4][kChunk];
  const Item* rows[3] = {};
  for (Size first = 0; first < size; first += kChunk) {
    const Size count = std::min(kChunk, size - first);
    Item* target = in_place<Item>(out, out_layout, first, count);
    for (int at = 0; at < 3 && operands[at].layout; ++at) {
      const Layout& layout = *operands[at].layout;
      if (first && loop && layout.stride == 0 && layout.run >= size) continue;  // one number, which is spread already
      rows[at] = read(operands[at].data, layout, first, count, target && !loop ? target : buffers[at]);
    }
    const Item* results = rows[0];
    if (loop) {
      Item* place = target ? target : buffers[3];
      loop(count, place, rows[0], rows[1], rows[2]);
      results = place;
    }
    if (results != target) write(out, out_layout, first, count, results);
  }
}

template <class Operation>
void pointwise(Type type, Size size, void* out, const Layout* out_layout, const void* a, const Layout* a_layout,
               const void* b, const Layout* b_layout, const void* c, const Layout* c_layout) {
  with_type(type, [&](auto item) {
    using Item = decltype(item);
    for_chunks<Item>(Operation::template loop<Item>(), size, out, *out_layout,
                     {{a, a_layout}, {b, b_layout}, {c, c_layout}});
  });
}

struct Copy {
  template <class Item>
  static Loop<Item> loop() {
    return nullptr;
  }
};
EXPORT_AS(copy, pointwise<Copy>)

#define POINTWISE(name, ...)                                                                                           \
  struct Each_##name {                                                                                                 \
    template <class Item>                                                                                              \
    static Loop<Item> loop() {                                                                                         \
      return [](Size size, Item* out, const Item* a, [[maybe_unused]] const Item* b, [[maybe_unused]] const Item* c) { \
        _Pragma("omp simd") for (Size i = 0; i < size; ++i) out[i] = convert<Item>(__VA_ARGS__);                       \
      };                                                                                                               \
    }                                                                                                                  \
  };                                                                                                                   \
  EXPORT_AS(name, pointwise<Each_##name>)

// Of these, only for float32.
#define POINTWISE_VECTOR(name)                                                         \
  struct Each_##name {                                                                 \
    template <class Item>                                                              \
    static Loop<Item> loop() {                                                         \
      if constexpr (std::is_same_v<Item, float>) {                                     \
        return [](Size size, float* out, const float* a, const float*, const float*) { \
          for_parts(size, [&](auto part) { part(out, name(part(a))); });               \
        };                                                                             \
      }                                                                                \
      return nullptr;                                                                  \
    }                                                                                  \
  };                                                                                   \
  EXPORT_AS(name, pointwise<Each_##name>)

// As in torch, a NaN wins.
template <class Item>
inline Item larger(Item a, Item b) {
  return (a > b) | (a != a) ? a : b;
}

template <class Item>
inline Item smaller(Item a, Item b) {
  return (a < b) | (a != a) ? a : b;
}

// smaller(larger(x, low), high), in a form that the compiler vectorizes.
template <class Item>
inline Item between(Item x, Item low, Item high) {
  const Item inside = std::min(std::max(x, low), high);
  return (low != low) | (high != high) ? low + high : inside;
}

template <class Item>
inline Item select(bool condition, Item yes, Item no) {
  return condition ? yes : no;
}

inline float softplus(float x, float beta, float threshold) {
  const float scaled = beta * x;
  return scaled > threshold ? x : scaled < -87 ? 0 : std::log1p(std::exp(scaled)) / beta;
}

// With the sign of the divisor, as in Python. Only for floats.
inline float remainder_of(float x, float divisor) {
  const float rest = std::fmod(x, divisor);
  return rest != 0 && (rest < 0) != (divisor < 0) ? rest + divisor : rest;
}

POINTWISE(add, a[i] + b[i])
POINTWISE(sub, a[i] - b[i])
POINTWISE(mul, a[i] * b[i])
POINTWISE(div, a[i] / b[i])
POINTWISE(mul_add, a[i] * b[i] + c[i])
POINTWISE(maximum, larger(a[i], b[i]))
POINTWISE(minimum, smaller(a[i], b[i]))
POINTWISE(clamp, between(a[i], b[i], c[i]))
POINTWISE(eq, a[i] == b[i])
POINTWISE(ne, a[i] != b[i])
POINTWISE(lt, a[i] < b[i])
POINTWISE(le, a[i] <= b[i])
POINTWISE(where, select(a[i] != 0, b[i], c[i]))
POINTWISE(zero_unless_above, select(b[i] <= c[i], Item{}, a[i]))
POINTWISE(sqrt, std::sqrt(a[i]))
POINTWISE(abs, std::abs(a[i]))
POINTWISE(hypot, std::sqrt(double(a[i]) * a[i] + double(b[i]) * b[i]))
POINTWISE(softplus, softplus(a[i], b[i], c[i]))
POINTWISE(remainder, remainder_of(a[i], b[i]))
POINTWISE(floor, std::floor(a[i]))
POINTWISE(log, std::log(a[i]))
POINTWISE(sin, std::sin(a[i]))
POINTWISE(cos, std::cos(a[i]))
POINTWISE_VECTOR(exp)
POINTWISE_VECTOR(sigmoid)
POINTWISE_VECTOR(tanh)
POINTWISE_VECTOR(relu)
