// Intel's matrix unit (AMX): 8 registers of 16 x 16 words, each word a float or a pair of bfloat16.
// With EMULATE_AMX its instructions are plain C++, so that the code around them can be tested on any CPU.
#pragma once

#include "vectors.h"

#if defined(__AVX512F__) && defined(__linux__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

constexpr Size kTileSide = 16, kTilesAtOnce = 3;

#if defined(__AVX512F__) && defined(__linux__) && !defined(EMULATE_AMX)
// As assembly, so that the compiler need not know the extension.
struct TileRegisters {
  // Linux keeps the registers from a process until it asks for them.
  static bool request() {
    constexpr unsigned kBfloat16AndTiles = 1u << 22 | 1u << 24;
    constexpr long kRequestPermission = 0x1023, kTileData = 18;
    unsigned a, b, c, features;
    return __get_cpuid_count(7, 0, &a, &b, &c, &features) && (features & kBfloat16AndTiles) == kBfloat16AndTiles &&
           syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
  }

  static void configure() {
    alignas(64) static constexpr struct {
      std::uint8_t palette, reserved[15];
      std::uint16_t row_bytes[16];
      std::uint8_t rows[16];
    } kShapes{1, {}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
    asm volatile("ldtilecfg %0" : : "m"(kShapes));
  }

  static void release() { asm volatile("tilerelease"); }

  template <int Tile>
  static void zero() {
    asm volatile("tilezero %%tmm%c0" : : "i"(Tile));
  }

  template <int Tile>
  static void load(const float* from, Size stride) {
    asm volatile("tileloadd (%0,%1,4), %%tmm%c2" : : "r"(from), "r"(stride), "i"(Tile) : "memory");
  }

  template <int Tile>
  static void store(float* to, Size stride) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,4)" : : "r"(to), "r"(stride), "i"(Tile) : "memory");
  }

  template <int Sum, int Left, int Right>
  static void add_product() {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sum), "i"(Left), "i"(Right));
  }
};
#else
struct TileRegisters {
  static inline thread_local float tiles[8][kTileSide][kTileSide];

#ifdef EMULATE_AMX
  static bool request() { return true; }
#else
  static bool request() { return false; }
#endif
  static void configure() {}
  static void release() {}

  template <int Tile>
  static void zero() {
    std::memset(tiles[Tile], 0, sizeof tiles[Tile]);
  }

  template <int Tile>
  static void load(const float* from, Size stride) {
    for (Size i = 0; i < kTileSide; ++i) std::memcpy(tiles[Tile][i], from + i * stride, sizeof tiles[Tile][i]);
  }

  template <int Tile>
  static void store(float* to, Size stride) {
    for (Size i = 0; i < kTileSide; ++i) std::memcpy(to + i * stride, tiles[Tile][i], sizeof tiles[Tile][i]);
  }

  template <int Sum, int Left, int Right>
  static void add_product() {
    const auto low = [](float word) { return bit_cast<float>(bit_cast<std::uint32_t>(word) << 16); };
    const auto high = [](float word) { return bit_cast<float>(bit_cast<std::uint32_t>(word) & 0xffff0000); };
    for (Size i = 0; i < kTileSide; ++i) {
      for (Size k = 0; k < kTileSide; ++k) {
        for (Size j = 0; j < kTileSide; ++j) {
          const float left = tiles[Left][i][k], right = tiles[Right][k][j];
          tiles[Sum][i][j] += low(left) * low(right) + high(left) * high(right);
        }
      }
    }
  }
};
#endif

// The registers are set up only while this lives, since other libraries in the process use them too.
class MatrixUnit {
 public:
  explicit MatrixUnit(bool wanted) : wanted_(wanted) {
    if (wanted_) TileRegisters::configure();
  }
  MatrixUnit(const MatrixUnit&) = delete;
  ~MatrixUnit() {
    if (wanted_) TileRegisters::release();
  }

 private:
  bool wanted_;
};

// sums[48, 16] = left[48, words] times right[words, 16], where `words` is a multiple of 16.
inline void multiply_tiles(const float* left, Size words, const float* right, Size right_stride, float* sums) {
  using Tiles = TileRegisters;
  Tiles::zero<0>(), Tiles::zero<1>(), Tiles::zero<2>();
  for (Size k = 0; k < words; k += kTileSide) {
    Tiles::load<6>(right + k * right_stride, right_stride);
    Tiles::load<3>(left + k, words), Tiles::add_product<0, 3, 6>();
    Tiles::load<4>(left + kTileSide * words + k, words), Tiles::add_product<1, 4, 6>();
    Tiles::load<5>(left + 2 * kTileSide * words + k, words), Tiles::add_product<2, 5, 6>();
  }
  Tiles::store<0>(sums, kTileSide);
  Tiles::store<1>(sums + kTileSide * kTileSide, kTileSide);
  Tiles::store<2>(sums + 2 * kTileSide * kTileSide, kTileSide);
}

// Whether the unit may be used, and gets a small product right.
inline bool has_matrix_tiles() {
  static const bool works = [] {
    if (!TileRegisters::request()) return false;
    constexpr Size kRows = kTilesAtOnce * kTileSide;
    float left[kRows * kTileSide] = {}, right[kTileSide * kTileSide] = {}, sums[kRows * kTileSide];
    for (Size i = 0; i < kRows; ++i) left[i * kTileSide + 1] = i;  // as a pair, a small whole number is (0, itself)
    for (Size j = 0; j < kTileSide; ++j) right[kTileSide + j] = j + 100;
    const MatrixUnit unit(true);
    multiply_tiles(left, kTileSide, right, kTileSide, sums);
    for (Size at = 0; at < kRows * kTileSide; ++at) {
      if (sums[at] != at / kTileSide * (at % kTileSide + 100)) return false;
    }
    return true;
  }();
  return works;
}
PUBLIC int hetnet_has_matrix_tiles() { return has_matrix_tiles(); }
