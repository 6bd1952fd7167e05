// Matrix products, in tiles of 6 rows that stay in registers. In bfloat16, each 4-byte word holds two factors.
#pragma once

#include <array>

#include "matrix_tiles.h"
#include "prefetching.h"
#include "vectors.h"

constexpr Size kTileRows = 6, kPanelWidth = TILE_VECTORS * kLanes;
constexpr Size kBlockRows = 48, kBlockDepth = 8192 / kPanelWidth > 192 ? 192 : 8192 / kPanelWidth;  // for the L1 cache

enum class Precision : Size { kFloat32, kBfloat16 };

#ifdef __AVX512F__
inline bool has_bfloat16() { return __builtin_cpu_supports("avx512bf16"); }
#else
inline bool has_bfloat16() { return false; }
#endif
PUBLIC int hetnet_has_bfloat16() { return has_bfloat16(); }

// One factor. Entry (i, k) lies at data[i * across + k * along], where k is the axis that is summed over.
struct Factor {
  const float* data;
  Size across, along;
};

inline Factor rows_of(const float* data, Size stride) { return {data, stride, 1}; }
inline Factor columns_of(const float* data, Size stride) { return {data, 1, stride}; }

inline std::uint32_t to_bfloat16(float value) {
  const auto bits = bit_cast<std::uint32_t>(value);
  return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;  // to the nearest, and a tie to the even
}

inline float pair(float low, float high) { return bit_cast<float>(to_bfloat16(low) | to_bfloat16(high) << 16); }

// Rounded to bfloat16, with neighbours along the depth sharing a word. `out` has count * (depth + 1) / 2 of them.
inline Factor in_pairs(Factor factor, Size count, Size depth, float* out) {
  const Size whole = depth / 2, pairs = (depth + 1) / 2;
  if (factor.along == 1) {
    for (Size i = 0; i < count; ++i) {
      const float* row = factor.data + i * factor.across;
#pragma omp simd
      for (Size k = 0; k < whole; ++k) out[i * pairs + k] = pair(row[2 * k], row[2 * k + 1]);
      if (whole < pairs) out[i * pairs + whole] = pair(row[depth - 1], 0);
    }
    return rows_of(out, pairs);
  }
  for (Size k = 0; k < pairs; ++k) {
    const float* low = factor.data + 2 * k * factor.along;
    if (k < whole) {
#pragma omp simd
      for (Size i = 0; i < count; ++i) out[k * count + i] = pair(low[i], low[factor.along + i]);
    } else {
      for (Size i = 0; i < count; ++i) out[k * count + i] = pair(low[i], 0);
    }
  }
  return columns_of(out, count);
}

struct Float32 {
  static Vector add_product(Vector sum, const float* a, Vector b) { return sum + *a * b; }
};

struct Bfloat16InSoftware {
  static Vector add_product(Vector sum, const float* a, Vector b) {
    const Bits left = Bits{} + bit_cast<std::uint32_t>(*a), right = Bits(b);
    return sum + Vector(left & 0xffff0000) * Vector(right & 0xffff0000) + Vector(left << 16) * Vector(right << 16);
  }
};

#ifdef __AVX512F__
struct Bfloat16InHardware {
  static Vector add_product(Vector sum, const float* a, Vector b) {
    // As assembly, so that the compiler is not free to use this extension anywhere else.
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(Bits{} + bit_cast<std::uint32_t>(*a)), "v"(b));
    return sum;
  }
};
#else
using Bfloat16InHardware = Bfloat16InSoftware;
#endif

// What a product is added to: a matrix, one row for all (stride 0), or nothing.
struct Start {
  const float* data = nullptr;
  Size stride = 0;
};

// Rows of whole vectors of the right factor, one for each k.
struct Panel {
  const float* data;
  Size stride, depth;
  Size last;  // how many lanes of a row's last vector count
};

template <class Arithmetic, int Rows, int Vectors>
void tile(const Factor& a, const Panel& b, const Start& start, float* out, Size out_stride, std::uintptr_t ahead) {
  const Rest last{(Vectors - 1) * kLanes, b.last};
  const bool ragged = b.last < kLanes;
  Vector sums[Rows][Vectors];
#pragma GCC unroll 6
  for (int i = 0; i < Rows; ++i) {
    const float* row = start.data + i * start.stride;
#pragma GCC unroll 4
    for (int j = 0; j < Vectors; ++j) sums[i][j] = j == Vectors - 1 && ragged ? last(row) : load(row + j * kLanes);
  }
  for (Size k = 0; k < b.depth; ++k) {
    const float *left = a.data + k * a.along, *right = b.data + k * b.stride;
    fetch(ahead + k * kLine);
#pragma GCC unroll 6
    for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 4
      for (int j = 0; j < Vectors; ++j) {
        sums[i][j] = Arithmetic::add_product(sums[i][j], left + i * a.across, load(right + j * kLanes));
      }
    }
  }
#pragma GCC unroll 6
  for (int i = 0; i < Rows; ++i) {
    float* row = out + i * out_stride;
#pragma GCC unroll 4
    for (int j = 0; j < Vectors; ++j)
      j == Vectors - 1 && ragged ? last(row, sums[i][j]) : store(row + j * kLanes, sums[i][j]);
  }
}

using Tiles = std::array<void (*)(const Factor&, const Panel&, const Start&, float*, Size, std::uintptr_t),
                         kTileRows * TILE_VECTORS>;

template <class Arithmetic, int... Index>
constexpr Tiles make_tiles(std::integer_sequence<int, Index...>) {
  return {tile<Arithmetic, Index / TILE_VECTORS + 1, Index % TILE_VECTORS + 1>...};
}

template <class Arithmetic>
constexpr Tiles kTiles = make_tiles<Arithmetic>(std::make_integer_sequence<int, kTileRows * TILE_VECTORS>());

// Four rows of `count` floats, as four adjacent columns of `out`.
inline void transpose_four(const float* rows, Size stride, Size count, float* out, Size out_stride) {
  Size k = 0;
  for (; k + 4 <= count; k += 4) {
    const Quad a = load<Quad>(rows + k), b = load<Quad>(rows + stride + k);
    const Quad c = load<Quad>(rows + 2 * stride + k), d = load<Quad>(rows + 3 * stride + k);
    const Quad ab_low{a[0], b[0], a[1], b[1]}, ab_high{a[2], b[2], a[3], b[3]};
    const Quad cd_low{c[0], d[0], c[1], d[1]}, cd_high{c[2], d[2], c[3], d[3]};
    store(out + k * out_stride, Quad{ab_low[0], ab_low[1], cd_low[0], cd_low[1]});
    store(out + (k + 1) * out_stride, Quad{ab_low[2], ab_low[3], cd_low[2], cd_low[3]});
    store(out + (k + 2) * out_stride, Quad{ab_high[0], ab_high[1], cd_high[0], cd_high[1]});
    store(out + (k + 3) * out_stride, Quad{ab_high[2], ab_high[3], cd_high[2], cd_high[3]});
  }
  for (; k < count; ++k) {
    store(out + k * out_stride, Quad{rows[k], rows[stride + k], rows[2 * stride + k], rows[3 * stride + k]});
  }
}

// out[k * out_stride + i] = factor(i, k)
inline void by_depth(Factor factor, Size count, Size depth, float* out, Size out_stride) {
  if (factor.across == 1) {
    for (Size k = 0; k < depth; ++k) {
      for_parts(count, [&](auto part) { part(out + k * out_stride, part(factor.data + k * factor.along)); });
    }
    return;
  }
  Size i = 0;
  for (; factor.along == 1 && i + 4 <= count; i += 4) {
    transpose_four(factor.data + i * factor.across, factor.across, depth, out + i, out_stride);
  }
  for (; i < count; ++i) {
    for (Size k = 0; k < depth; ++k) out[k * out_stride + i] = factor.data[i * factor.across + k * factor.along];
  }
}

// The right factor of a product, laid out in panels as the tiles read it.
class Panels {
 public:
  // `packed`, unless it is null, is what `save` has written for the same arguments.
  Panels(Factor b, Size width, Size depth, Precision precision, const float* packed = nullptr)
      : paired_(precision == Precision::kBfloat16),
        on_matrix_unit_(paired_ && has_matrix_tiles()),
        lent_(!paired_ && is_a_row_of_panels(b, width) ? b : Factor{}),
        width_(width),
        depth_(depth),
        words_(paired_ ? (depth + 1) / 2 : depth),
        height_(on_matrix_unit_ ? round_up(words_, kTileSide) : words_),
        own_(lent_.data || packed ? 0 : round_up(width, kPanelWidth) * height_),
        pairs_(paired_ ? std::max(width, kBlockRows) * words_ : 0),
        left_(on_matrix_unit_ ? kBlockRows * height_ : 0),
        data_(packed ? packed : own_),
        tiles_(!paired_         ? kTiles<Float32>
               : has_bfloat16() ? kTiles<Bfloat16InHardware>
                                : kTiles<Bfloat16InSoftware>) {
    if (on_matrix_unit_) std::fill_n(left_ + 0, kBlockRows * height_, 0.f);
    if (!own_) return;
    if (paired_) b = in_pairs(b, width, depth, pairs_);
    for (Size first = 0; first < width; first += kPanelWidth) {
      const Size count = std::min(kPanelWidth, width - first);
      if (count < kPanelWidth || words_ < height_) std::fill_n(own_ + first * height_, height_ * kPanelWidth, 0.f);
      by_depth({b.data + first * b.across, b.across, b.along}, count, words_, own_ + first * height_, kPanelWidth);
    }
  }

  void save(float* packed) const {
    if (own_) std::copy_n(own_ + 0, round_up(width_, kPanelWidth) * height_, packed);
  }

  // out[i, j] = start[i, j] + the sum over k of a(i, k) b(j, k)
  void multiply(Factor a, Size rows, Start start, float* out, Size out_stride, Ahead& ahead) const {
    const MatrixUnit unit(on_matrix_unit_);
    for (Size first = 0; first < rows; first += kBlockRows) {
      const Size count = std::min(kBlockRows, rows - first);
      Factor block{a.data + first * a.across, a.across, a.along};
      if (paired_) block = in_pairs(block, count, depth_, pairs_);
      float* target = out + first * out_stride;
      Start from{start.data ? start.data + first * start.stride : nullptr, start.stride};
      if (on_matrix_unit_) {
        multiply_on_matrix_unit(block, count, from, target, out_stride);
        continue;
      }
      Size k = 0;
      do {
        const Factor part{block.data + k * block.along, block.across, block.along};
        for (Size column = 0; column < width_; column += kPanelWidth) {
          multiply_panel(part, count, k, column, from, target + column, out_stride, ahead);
        }
        from = {target, out_stride};
      } while ((k += kBlockDepth) < words_);
    }
  }

 private:
  // It has whole vectors, and its rows do not all fall into a few sets of the cache. Then it needs no copy.
  static bool is_a_row_of_panels(Factor b, Size width) {
    return b.across == 1 && width % kLanes == 0 && (b.along <= 64 || b.along % 32 == 16);
  }

  void multiply_on_matrix_unit(Factor a, Size rows, Start start, float* out, Size out_stride) const {
    static_assert(kBlockRows == kTilesAtOnce * kTileSide);
    by_depth({a.data, a.along, a.across}, words_, rows, left_, height_);  // as rows, which end in zeros
    alignas(64) float sums[kBlockRows * kTileSide];
    for (Size column = 0; column < width_; column += kTileSide) {
      const Size in_panel = column % kPanelWidth;
      multiply_tiles(left_, height_, data_ + (column - in_panel) * height_ + in_panel, kPanelWidth, sums);
      for (Size i = 0; i < rows; ++i) {
        for_parts(std::min(kTileSide, width_ - column), [&](auto part) {
          const Vector before = start.data ? part(start.data + i * start.stride + column) : Vector{};
          part(out + i * out_stride + column, before + part(sums + i * kTileSide));
        });
      }
    }
  }

  void multiply_panel(Factor a, Size rows, Size k, Size column, Start start, float* out, Size out_stride,
                      Ahead& ahead) const {
    static constexpr float kZeros[kPanelWidth] = {};
    const Size count = std::min(kPanelWidth, width_ - column), depth = std::min(kBlockDepth, words_ - k);
    const float* rows_of_b =
        lent_.data ? lent_.data + k * lent_.along + column : data_ + column * height_ + k * kPanelWidth;
    const Panel panel{rows_of_b, lent_.data ? lent_.along : kPanelWidth, depth, (count - 1) % kLanes + 1};
    start = start.data ? Start{start.data + column, start.stride} : Start{kZeros, 0};
    for (Size i = 0; i < rows; i += kTileRows) {
      const auto run = tiles_[(std::min(kTileRows, rows - i) - 1) * TILE_VECTORS + (count - 1) / kLanes];
      run({a.data + i * a.across, a.across, a.along}, panel, {start.data + i * start.stride, start.stride},
          out + i * out_stride, out_stride, ahead.take(depth, panel.data));
    }
  }

  bool paired_, on_matrix_unit_;
  Factor lent_;
  Size width_, depth_, words_, height_;  // a panel's rows are the words, padded to whole tiles of the matrix unit
  Scratch<> own_, pairs_, left_;
  const float* data_;
  const Tiles& tiles_;
};
