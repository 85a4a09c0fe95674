// A neighbour table cut into tiles of 128 rows for the convolution kernels.
//
// A tile runs every tap that any of its rows has, so rows are first sorted to bring like neighbourhoods together:
// by the Gray-code rank of their tap mask, with the rarest taps as the top bits.
#pragma once

#include "core/sort.cuh"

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

  JS_DEVICE int target(int tile, int position) const {
    const int64_t at = int64_t(tile) * kTileRows + position;
    return targets ? targets[at] : at < rows ? int(at) : -1;
  }
};

// One block per tile. `masks` has a bit for each entry of the table, so that only those that exist are read.
static __global__ void __launch_bounds__(kTileRows)
    fill_tiles_kernel(const int* table, const uint32_t* masks, int taps, int64_t n, int* targets, int* steps,
                      int* sources) {
  __shared__ uint32_t quarter_masks[4];
  sync_dependent_launch();
  const int row = thread_index() < n ? targets[thread_index()] : -1;
  if (row < 0) targets[thread_index()] = -1;
  steps += int64_t(blockIdx.x) * (taps + 1);
  sources += int64_t(blockIdx.x) * taps * kTileRows + threadIdx.x;
  int live = 0;
  for (int first = 0; first < taps; first += 32) {
    const uint32_t mine = row < 0 ? 0 : masks[first / 32 * n + row];
    const uint32_t quarter = warp_reduce(mine, [](uint32_t a, uint32_t b) { return a | b; });
    __syncthreads();
    if (lane_id() == 0) quarter_masks[threadIdx.x / 32] = quarter;
    __syncthreads();
    const uint32_t any = quarter_masks[0] | quarter_masks[1] | quarter_masks[2] | quarter_masks[3];
    if (threadIdx.x < 32 && (any >> lane_id() & 1)) {
      int code = (first + lane_id()) << 4;
      for (int q = 0; q < 4; ++q) code |= (quarter_masks[q] >> lane_id() & 1) << q;
      steps[1 + live + __popc(any & lanes_before())] = code;
    }
    int source[32];
    JS_UNROLL
    for (int bit = 0; bit < 32; ++bit) source[bit] = mine >> bit & 1 ? table[(first + bit) * n + row] : -1;
    JS_UNROLL
    for (int bit = 0; bit < 32; ++bit)
      if (any >> bit & 1) sources[live++ * kTileRows] = source[bit];
  }
  if (threadIdx.x == 0) steps[0] = live;
}

// ranks[tap] < 32 is the tap's bit in the sort key. Beyond 32 taps, several share a bit.
inline void make_tiles(Context& ctx, const int* table, int taps, int64_t n, const int* ranks, int* targets, int* steps,
                       int* sources) {
  uint32_t* masks = ctx.scratch<uint32_t>(ceil_div(taps, 32) * n);
  uint32_t* keys = ctx.scratch<uint32_t>(n);
  for_each(
      ctx, n, JS_LAMBDA(int64_t row) {
        uint32_t key = 0;
        for (int first = 0; first < taps; first += 32) {
          uint32_t mask = 0;
          JS_UNROLL
          for (int bit = 0; bit < 32; ++bit) {
            const int tap = lesser(first + bit, taps - 1);
            const uint32_t exists = (table[tap * n + row] >= 0) & (first + bit < taps);
            mask |= exists << bit;
            key |= exists << ranks[tap];
          }
          masks[first / 32 * n + row] = mask;
        }
        for (int shift = 1; shift < 32; shift *= 2) key ^= key >> shift;
        keys[row] = key;
      });
  sort(ctx, keys, n, lesser(taps, 32), targets);
  launch<fill_tiles_kernel>(ctx, {dim3(ceil_div(n, kTileRows)), kTileRows}, table, static_cast<const uint32_t*>(masks),
                            taps, n, targets, steps, sources);
}

}  // namespace jsparse
