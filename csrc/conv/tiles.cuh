// A neighbour table cut into tiles of 128 rows for the convolution kernels.
#pragma once

#include "core/parallel.h"

namespace jsparse {

constexpr int kTileRows = 128;

// Without `targets` it is the identity: one tap that joins each of `rows` rows to itself.
struct Tiles {
  const int* targets;  // [tiles][128]: the output row in each position, or -1
  const int* steps;    // [tiles][taps + 1]: the number of live taps, then a Step for each, in tap order
  const int* sources;  // [tiles][taps][128]: for each live tap, the row that each position reads, or -1
  int taps;
  int64_t rows;

  // A live tap. Bit q of `quarters` is set if positions 32q to 32q + 31 use it.
  struct Step {
    int code;
    JS_DEVICE int tap() const { return code >> 4; }
    JS_DEVICE int quarters() const { return code & 15; }
  };

  JS_INLINE int count() const { return ceil_div(rows, kTileRows); }
  JS_DEVICE int live(int tile) const { return targets ? steps[int64_t(tile) * (taps + 1)] : 1; }

  // These two may be read for any j < taps, before live(tile) is known; past that they hold nothing of use.
  JS_DEVICE Step step(int tile, int j) const { return {targets ? steps[int64_t(tile) * (taps + 1) + 1 + j] : 15}; }
  JS_DEVICE int source(int tile, int j, int position) const {
    return targets ? sources[(int64_t(tile) * taps + j) * kTileRows + position] : target(tile, position);
  }

  // Those of V consecutive positions, from a multiple of V.
  template <int V>
  JS_DEVICE Pack<int, V> run_of_sources(int tile, int j, int first) const {
    if (targets) return load<V>(sources + (int64_t(tile) * taps + j) * kTileRows + first);
    Pack<int, V> run;
    JS_UNROLL
    for (int i = 0; i < V; ++i) run.at[i] = target(tile, first + i);
    return run;
  }

  // A warp starts to bring the sources of the later taps into L2. Kernels fetch them only a few taps ahead.
  JS_DEVICE void prefetch_sources(int tile, int live) const {
    constexpr int kPerLine = 32;
    const int* first = sources + int64_t(tile) * taps * kTileRows;
    for (int at = kTileRows + lane_id() * kPerLine; at < live * kTileRows; at += 32 * kPerLine)
      asm volatile("prefetch.global.L2 [%0];" ::"l"(first + at));
  }

  JS_DEVICE int target(int tile, int position) const {
    const int64_t at = int64_t(tile) * kTileRows + position;
    return targets ? targets[at] : at < rows ? int(at) : -1;
  }
};

}  // namespace jsparse
