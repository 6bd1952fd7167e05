// Reading and writing tensors of any strides and type, a chunk at a time. compiler/layouts.py makes the layouts.
#pragma once

#include "calling.h"

constexpr Size kChunk = 256;

enum class Type : Size { kFloat32, kFloat64, kInt64, kBool };

template <class Body>
inline void with_type(Type type, Body body) {
  switch (type) {
    case Type::kFloat32:
      return body(float{});
    case Type::kFloat64:
      return body(double{});
    case Type::kInt64:
      return body(Size{});
    case Type::kBool:
      return body(Flag{});
  }
}

// Element i lies at offsets()[i / run] + (i % run) * stride.
struct Layout {
  Type type;
  Size run, stride;
  const Size* offsets() const { return &stride + 1; }
  // Most tensors are one run, and a division would take longer than the work on a small one.
  Size run_of(Size index) const { return index < run ? 0 : run == 1 ? index : index / run; }
  Size offset(Size index) const {
    const Size number = run_of(index);
    return offsets()[number] + (index - number * run) * stride;
  }
  bool unbroken(Size first, Size count) const { return stride == 1 && first + count <= (run_of(first) + 1) * run; }

  // body(place in the chunk, offset, length) for each segment of the chunk that lies in one run.
  template <class Body>
  void for_runs(Size first, Size count, Body body) const {
    const Size number = run_of(first), *next = offsets() + number;
    for (Size done = 0, skipped = first - number * run; done < count; skipped = 0) {
      const Size length = std::min(run - skipped, count - done);
      body(done, *next++ + skipped * stride, length);
      done += length;
    }
  }
};

template <class To, class From>
inline To convert(From value) {
  return std::is_same_v<To, Flag> ? To(value != 0) : To(value);
}

template <class Item, class Stored>
void read_as(const Stored* data, const Layout& layout, Size first, Size count, Item* out) {
  if (layout.run == 1) {
    const Size* offsets = layout.offsets() + first;
    for (Size at = 0; at < count; ++at) out[at] = convert<Item>(data[offsets[at]]);
    return;
  }
  layout.for_runs(first, count, [&, stride = layout.stride](Size done, Size offset, Size length) {
    if (stride == 1) {
#pragma omp simd
      for (Size at = 0; at < length; ++at) out[done + at] = convert<Item>(data[offset + at]);
    } else if (stride == 0) {
      const Item value = convert<Item>(data[offset]);
#pragma omp simd
      for (Size at = 0; at < length; ++at) out[done + at] = value;
    } else {
      for (Size at = 0; at < length; ++at) out[done + at] = convert<Item>(data[offset + at * stride]);
    }
  });
}

template <class Item>
constexpr Type kTypeOf = std::is_same_v<Item, float>    ? Type::kFloat32
                         : std::is_same_v<Item, double> ? Type::kFloat64
                         : std::is_same_v<Item, Size>   ? Type::kInt64
                                                        : Type::kBool;

// The chunk in the tensor itself, where it lies there as a plain row of that type; otherwise null.
template <class Item>
inline Item* in_place(const void* data, const Layout& layout, Size first, Size count) {
  const bool plain = layout.type == kTypeOf<Item> && layout.unbroken(first, count);
  return plain ? static_cast<Item*>(const_cast<void*>(data)) + layout.offset(first) : nullptr;
}

// The chunk as a plain row: in place, or else in `buffer`.
template <class Item>
__attribute__((noinline)) const Item* read(const void* data, const Layout& layout, Size first, Size count,
                                           Item* buffer) {
  if (const Item* plain = in_place<Item>(data, layout, first, count)) return plain;
  with_type(layout.type,
            [&](auto stored) { read_as(static_cast<const decltype(stored)*>(data), layout, first, count, buffer); });
  return buffer;
}

template <class Item, class Stored>
void write_as(Stored* data, const Layout& layout, Size first, Size count, const Item* values) {
  if (layout.run == 1) {
    const Size* offsets = layout.offsets() + first;
    for (Size at = 0; at < count; ++at) data[offsets[at]] = convert<Stored>(values[at]);
    return;
  }
  layout.for_runs(first, count, [&, stride = layout.stride](Size done, Size offset, Size length) {
    if (stride == 1) {
#pragma omp simd
      for (Size at = 0; at < length; ++at) data[offset + at] = convert<Stored>(values[done + at]);
    } else {
      for (Size at = 0; at < length; ++at) data[offset + at * stride] = convert<Stored>(values[done + at]);
    }
  });
}

template <class Item>
__attribute__((noinline)) void write(void* data, const Layout& layout, Size first, Size count, const Item* values) {
  with_type(layout.type,
            [&](auto stored) { write_as(static_cast<decltype(stored)*>(data), layout, first, count, values); });
}

inline void read_offsets(const Layout& layout, Size first, Size count, Size* out) {
  if (layout.run == 1) {
    std::copy_n(layout.offsets() + first, count, out);
    return;
  }
  layout.for_runs(first, count, [&, stride = layout.stride](Size done, Size offset, Size length) {
    for (Size at = 0; at < length; ++at) out[done + at] = offset + at * stride;
  });
}
