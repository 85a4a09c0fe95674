// Cuts a neighbour table into tiles.
//
// A tile runs every tap that any of its rows has, so rows are first sorted to bring like neighbourhoods together. Each
// bit of a row's key says whether it has any tap of some group, and the order is that of the Gray code.
#pragma once

#include "conv/tap_groups.h"
#include "conv/tiles.cuh"
#include "core/rows.h"
#include "core/sort.cuh"

namespace jsparse {

// One block per tile. `masks` has a bit for each entry of the table, so that only those that exist are read.
static __global__ void __launch_bounds__(kTileRows)
    fill_tiles_kernel(const int* table, const uint32_t* masks, int taps, Rows rows, int* targets, int* steps,
                      int* sources) {
  __shared__ uint32_t quarter_masks[4];
  sync_dependent_launch();
  const int64_t n = rows.capacity;
  int row = thread_index() < n ? targets[thread_index()] : n;
  if (row >= rows.count()) row = targets[thread_index()] = -1;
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

// `key_bits` is what conv/tap_groups.h gives. Padding reads no row, so it sorts to the front, and isn't stored.
inline void make_tiles(Context& ctx, const int* table, int taps, Rows rows, const int* key_bits, int* targets,
                       int* steps, int* sources) {
  const int64_t n = rows.capacity;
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
            key |= exists * key_bits[tap];
          }
          masks[first / 32 * n + row] = mask;
        }
        for (int shift = 1; shift < 32; shift *= 2) key ^= key >> shift;
        keys[row] = key;
      });
  sort(ctx, keys, n, group_bits(taps), targets);
  launch<fill_tiles_kernel>(ctx, {dim3(ceil_div(n, kTileRows)), kTileRows}, table, static_cast<const uint32_t*>(masks),
                            taps, rows, targets, steps, sources);
}

}  // namespace jsparse
