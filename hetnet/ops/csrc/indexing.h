// Torch's reductions and indexing, for recorded programs.
#pragma once

#include "pointwise.h"

struct Sum {
  template <class Item>
  using Total = std::conditional_t<std::is_same_v<Item, float>, double, Item>;
  template <class Item>
  static Item combine(Item a, Item b) {
    return a + b;
  }
};

struct Largest {
  template <class Item>
  using Total = Item;
  template <class Item>
  static Item combine(Item a, Item b) {
    return larger(a, b);
  }
};

struct Smallest : Largest {
  template <class Item>
  static Item combine(Item a, Item b) {
    return smaller(a, b);
  }
};

// Combine `rows` rows of `columns` elements into one. Row r starts at `down.offset(r)`, and `across` lays it out.
template <class Reduction, class Item, class Total>
void combine_rows(const Item* data, const Layout& down, Size rows, const Layout& across, Size first, Size columns,
                  Total* totals) {
  alignas(64) Item buffer[kChunk];
  for (Size row = 0; row < rows; ++row) {
    const Item* values = read(data + down.offset(row), across, first, columns, buffer);
#pragma omp simd
    for (Size at = 0; at < columns; ++at)
      totals[at] = row ? Reduction::combine(totals[at], Total(values[at])) : values[at];
  }
}

template <class Reduction, class Item, class Total>
Total combine_all(const Item* data, const Layout& layout, Size size) {
  constexpr Size kWays = 16;
  alignas(64) Item buffer[kChunk];
  Total ways[kWays];
  for (Size first = 0; first < size; first += kChunk) {
    const Size count = std::min(kChunk, size - first);
    const Item* values = read(data, layout, first, count, buffer);
    if (!first) std::copy_n(values, kWays, ways);
    Size at = first ? 0 : kWays;
    for (; at + kWays <= count; at += kWays) {
#pragma omp simd
      for (Size way = 0; way < kWays; ++way) ways[way] = Reduction::combine(ways[way], Total(values[at + way]));
    }
    for (; at < count; ++at) ways[0] = Reduction::combine(ways[0], Total(values[at]));
  }
  for (Size way = 1; way < kWays; ++way) ways[0] = Reduction::combine(ways[0], ways[way]);
  return ways[0];
}

// `kept` gives where each output's elements start, and `reduced` where they lie from there.
template <class Reduction>
void reduce(Size outputs, Size each, void* out, const Layout* out_layout, const void* in, const Layout* kept,
            const Layout* reduced) {
  with_type(kept->type, [&](auto item) {
    using Item = decltype(item);
    using Total = typename Reduction::template Total<Item>;
    const auto* data = static_cast<const Item*>(in);
    alignas(64) Total totals[kChunk];
    for (Size first = 0; first < outputs; first += kChunk) {
      const Size count = std::min(kChunk, outputs - first);
      if (each >= 16 && (reduced->stride == 1 || outputs < 16)) {
        for (Size at = 0; at < count; ++at) {
          totals[at] = combine_all<Reduction, Item, Total>(data + kept->offset(first + at), *reduced, each);
        }
      } else {
        combine_rows<Reduction>(data, *reduced, each, *kept, first, count, totals);
      }
      write(out, *out_layout, first, count, totals);
    }
  });
}
EXPORT_AS(sum, reduce<Sum>)
EXPORT_AS(amax, reduce<Largest>)
EXPORT_AS(amin, reduce<Smallest>)

// places[i] = base.offset(first + i) + index[first + i] * stride
inline void locate(const Layout& base, const Size* index, const Layout& index_layout, Size stride, Size limit,
                   Size first, Size count, Size* places) {
  Size buffer[kChunk];
  const Size* chosen = read(index, index_layout, first, count, buffer);
  read_offsets(base, first, count, places);
  for (Size at = 0; at < count; ++at) {
    if (chosen[at] < 0 || chosen[at] >= limit) throw std::out_of_range("index");
    places[at] += chosen[at] * stride;
  }
}

// Each of the `rows` rows of `out` is the `width` elements from its place in `in`.
inline void gather(Size rows, Size width, void* out, const void* in, const Layout* base, const Size* index,
                   const Layout* index_layout, Size stride, Size limit) {
  with_type(base->type, [&](auto item) {
    using Item = decltype(item);
    Size places[kChunk];
    for (Size first = 0; first < rows; first += kChunk) {
      const Size count = std::min(kChunk, rows - first);
      locate(*base, index, *index_layout, stride, limit, first, count, places);
      Item* target = static_cast<Item*>(out) + first * width;
      const Item* source = static_cast<const Item*>(in);
      if (width == 1) {
        for (Size at = 0; at < count; ++at) target[at] = source[places[at]];
      } else if (std::is_same_v<Item, float> && width <= kLanes) {
        const Rest row{0, width};
        for (Size at = 0; at < count; ++at) {
          row(reinterpret_cast<float*>(target + at * width), row(reinterpret_cast<const float*>(source + places[at])));
        }
      } else {
        for (Size at = 0; at < count; ++at) std::memcpy(target + at * width, source + places[at], width * sizeof(Item));
      }
    }
  });
}
EXPORT(gather)

inline void scatter(Size size, Size adds, void* out, const Layout* base, const Size* index, const Layout* index_layout,
                    Size stride, Size limit, const void* in, const Layout* in_layout) {
  with_type(base->type, [&](auto item) {
    using Item = decltype(item);
    Size places[kChunk];
    Item buffer[kChunk], *target = static_cast<Item*>(out);
    for (Size first = 0; first < size; first += kChunk) {
      const Size count = std::min(kChunk, size - first);
      locate(*base, index, *index_layout, stride, limit, first, count, places);
      const Item* values = read(in, *in_layout, first, count, buffer);
      for (Size at = 0; at < count; ++at) {
        target[places[at]] = adds ? convert<Item>(target[places[at]] + values[at]) : values[at];
      }
    }
  });
}
EXPORT(scatter)

// The `count` largest of each row, largest first, for a small count.
inline void topk(Size rows, Size size, Size count, const float* in, float* values, Size* indices) {
  Scratch<> left(size);
  for (Size row = 0; row < rows; ++row) {
    std::copy_n(in + row * size, size, left + 0);
    for (Size rank = 0; rank < count; ++rank) {
      float highest = left[0];
#pragma omp simd reduction(max : highest)
      for (Size at = 0; at < size; ++at) highest = std::max(highest, left[at]);
      const Size place = std::find(left + 0, left + size - 1, highest) - (left + 0);
      *values++ = left[place];
      *indices++ = place;
      left[place] = -INFINITY;
    }
  }
}
EXPORT(topk)
