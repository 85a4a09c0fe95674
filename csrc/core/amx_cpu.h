// Products of bfloat16 on Intel's matrix unit, AMX. It is a Dot of core/dot_cpu.h that multiplies whole blocks:
//
//   Session                      a thread holds one while it multiplies
//   multiply(a, b, depth, sums)  32 rows of `depth` words, by `depth` rows of 32 words. `depth` is whole tiles
#pragma once

#include "core/dot_cpu.h"

#if JS_BFLOAT16_DOT && defined(__linux__)
#include <sys/syscall.h>
#include <unistd.h>
#define JS_AMX 1
#else
#define JS_AMX 0
#endif

namespace jsparse {

struct BlockDot : FloatDot {
  using Operand = bfloat16;
  static constexpr int kTile = 16, kSide = 2 * kTile;  // a tile is 16 rows of 16 words
  using Block = float[kSide][kSide];

  struct Panel {
    static constexpr int kWidth = kSide, kRows = kSide;
  };
};

#if JS_AMX
// Tiles 0 to 3 are the block's sums, 4 and 5 its rows, and 6 and 7 its columns. Subnormal numbers count as zero.
struct AmxDot : BlockDot {
  // Linux keeps the tiles from a process until it asks.
  static bool is_available() {
    constexpr long kRequestPermission = 0x1023, kTileData = 18;
    static const bool granted = may_exceed_level() && __builtin_cpu_supports("amx-bf16") &&
                                syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
    return granted;
  }

  struct Session {
    Session() {
      alignas(64) static constexpr struct {
        uint8_t palette[16] = {1};
        uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
        uint8_t rows[16] = {kTile, kTile, kTile, kTile, kTile, kTile, kTile, kTile};
      } kShapes;
      asm volatile("ldtilecfg %0" ::"m"(kShapes));
    }

    ~Session() { asm volatile("tilerelease"); }
  };

  static JS_INLINE void multiply(const void* a, const uint32_t* b, int64_t depth, Block& sums) {
    constexpr int64_t kPitch = kSide * sizeof(float);
    const uint32_t* rows = static_cast<const uint32_t*>(a);
    asm volatile("tilezero %%tmm0; tilezero %%tmm1; tilezero %%tmm2; tilezero %%tmm3" ::);
    for (int64_t k = 0; k < depth; k += kTile)
      asm volatile(
          "tileloadd (%0,%2), %%tmm4; tileloadd (%3,%4), %%tmm6; tdpbf16ps %%tmm6, %%tmm4, %%tmm0\n"
          "tileloadd 64(%3,%4), %%tmm7; tdpbf16ps %%tmm7, %%tmm4, %%tmm1\n"
          "tileloadd (%1,%2), %%tmm5; tdpbf16ps %%tmm6, %%tmm5, %%tmm2; tdpbf16ps %%tmm7, %%tmm5, %%tmm3" ::"r"(rows +
                                                                                                                k),
          "r"(rows + kTile * depth + k), "r"(depth * sizeof(uint32_t)), "r"(b + k * kSide), "r"(kPitch)
          : "memory");
    asm volatile(
        "tilestored %%tmm0, (%0,%2); tilestored %%tmm1, 64(%0,%2)\n"
        "tilestored %%tmm2, (%1,%2); tilestored %%tmm3, 64(%1,%2)" ::"r"(sums[0]),
        "r"(sums[kTile]), "r"(kPitch)
        : "memory");
  }
};
#endif

}  // namespace jsparse
