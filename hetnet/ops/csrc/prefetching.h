// Fetching the next block of rows from memory, a line at a time, while the arithmetic of this one goes on.
#pragma once

#include <initializer_list>

#include "calling.h"

constexpr Size kLine = 64;

inline void fetch(std::uintptr_t address) { __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2); }

class Ahead {
 public:
  struct Rows {
    const float* data;  // may be null
    Size width;
  };

  // Replaces whatever is left of the last plan.
  void plan(Size first, Size count, std::initializer_list<Rows> matrices) {
    left_ = 0;
    for (const Rows& rows : matrices) {
      const auto begin = reinterpret_cast<std::uintptr_t>(rows.data) + 4 * first * rows.width;
      if (rows.data && count > 0) ranges_[left_++] = {begin, begin + 4 * count * rows.width};
    }
  }

  // Where the caller's next `lines` start. With nothing left, it is somewhere that is cached anyway.
  std::uintptr_t take(Size lines, const void* cached) {
    if (!left_) return reinterpret_cast<std::uintptr_t>(cached);
    Range& range = ranges_[left_ - 1];
    const std::uintptr_t start = range.begin;
    if ((range.begin += lines * kLine) >= range.end) --left_;
    return start;
  }

 private:
  struct Range {
    std::uintptr_t begin, end;
  } ranges_[6];
  Size left_ = 0;
};
