// Operations on sets of items. The reference implementations are in ops/sets.py.
#pragma once

#include <limits>

#include "vectors.h"

inline void add_context(Size sets, Size limit, Size width, const float* items, const float* context, float* out) {
  for (Size set = 0; set < sets; ++set, context += width) {
    for (Size item = 0; item < limit; ++item, items += width, out += width) {
      for_parts(width, [&](auto part) { part(out, relu(part(items) + part(context))); });
    }
  }
}
EXPORT(add_context)

inline void add_context_backward(Size sets, Size limit, Size width, const float* out, const float* grad,
                                 float* grad_items, float* grad_context) {
  for (Size set = 0; set < sets; ++set) {
    for_parts(width, [&](auto part) {
      Vector sum{};
      for (Size at = set * limit * width; at < (set + 1) * limit * width; at += width) {
        const Vector passed = choose(part(out + at) <= 0.f, Vector{}, part(grad + at));
        part(grad_items + at, passed);
        sum += passed;
      }
      part(grad_context + set * width, sum);
    });
  }
}
EXPORT(add_context_backward)

// The items of one set that are there, side by side.
struct Members {
  const Size limit, heads, width;
  Size count = 0;
  Scratch<Size> places{limit};
  Scratch<> values{limit * width}, weights{limit * heads}, largest{width};

  void read(Size set, const float* features, const float* scores, const float* present) {
    count = 0;
    for (Size place = set * limit; place < (set + 1) * limit; ++place) {
      if (present[place] != 0) places[count++] = place;
    }
    for_parts(width, [&](auto part) {
      Vector most{};
      for (Size k = 0; k < count; ++k) {
        const Vector value = relu(part(features + places[k] * width));
        part(values + k * width, value);
        most = choose(value > most, value, most);
      }
      part(largest, most);
    });
    for_parts(heads, [&](auto part) {
      const auto score = [&](Size k) { return part(scores + places[k] * heads); };
      Vector highest = spread(std::numeric_limits<float>::lowest()), total{};
      for (Size k = 0; k < count; ++k) highest = choose(score(k) > highest, score(k), highest);
      for (Size k = 0; k < count; ++k) {
        const Vector odds = exp(score(k) - highest);
        part(weights + k * heads, odds);
        total += odds;
      }
      for (Size k = 0; k < count; ++k) part(weights + k * heads, part(weights + k * heads) / total);
    });
  }
};

inline void pool(Size sets, Size limit, Size heads, Size width, const float* features, const float* scores,
                 const float* present, float* out) {
  Members members{limit, heads, width};
  for (Size set = 0, size = width / heads; set < sets; ++set, out += 2 * width) {
    members.read(set, features, scores, present);
    std::copy_n(members.largest + 0, width, out);
    for (Size head = 0, at = 0; head < heads; ++head, at += size) {
      weighted_sum(out + width + at, size, members.weights + head, heads, members.values + at, width, members.count);
    }
  }
}
EXPORT(pool)

inline void pool_backward(Size sets, Size limit, Size heads, Size width, const float* features, const float* scores,
                          const float* present, const float* grad, float* grad_features, float* grad_scores) {
  Members members{limit, heads, width};
  Scratch<> by_weight(limit);
  for (Size set = 0, size = width / heads; set < sets; ++set, grad += 2 * width) {
    members.read(set, features, scores, present);
    std::fill_n(grad_features + set * limit * width, limit * width, 0.f);
    std::fill_n(grad_scores + set * limit * heads, limit * heads, 0.f);
    for (Size head = 0, at = 0; head < heads; ++head, at += size) {
      float mean = 0;
      for (Size k = 0; k < members.count; ++k) {
        by_weight[k] = dot(grad + width + at, members.values + k * width + at, size);
        mean += members.weights[k * heads + head] * by_weight[k];
      }
      for (Size k = 0; k < members.count; ++k) {
        const float weight = members.weights[k * heads + head];
        grad_scores[members.places[k] * heads + head] = weight * (by_weight[k] - mean);
        add_scaled(grad_features + members.places[k] * width + at, weight, grad + width + at, size);
      }
    }
    // As in torch, items that tie for the maximum share its gradient.
    for_parts(width, [&](auto part) {
      const auto is_largest = [&](Size k) { return part(members.values + k * width) == part(members.largest); };
      Vector ties{};
      for (Size k = 0; k < members.count; ++k) ties += choose(is_largest(k), spread(1), Vector{});
      const Vector share = part(grad) / at_least(ties, 1);
      for (Size k = 0; k < members.count; ++k) {
        float* row = grad_features + members.places[k] * width;
        const Vector sum = part(row) + choose(is_largest(k), share, Vector{});
        part(row, choose(part(members.values + k * width) <= 0.f, Vector{}, sum));
      }
    });
  }
}
EXPORT(pool_backward)
