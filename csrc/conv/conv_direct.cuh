// Convolution with operands loaded straight into registers: narrow layers, and those off the tensor cores or before
// sm_80.
//
// A warp computes 32 rows by N channels and skips the taps that those rows lack; there is no shared memory and no
// barrier. The order of the inner dimension doesn't matter if both operands share it, so each thread's fragment is
// simply one 16-byte load. Weights come through L1.
#pragma once

#include "conv/conv_job.cuh"
#include "conv/packed.h"

namespace jsparse {

// Loads 16 bytes that won't be read again, leaving L1 to the weights. Gives zeros unless `exists`.
JS_DEVICE uint4 load_once(const void* from, bool exists) {
  uint4 value{};
  if (exists)
    asm volatile("ld.global.L1::no_allocate.v4.u32 {%0,%1,%2,%3}, [%4];"
                 : "=r"(value.x), "=r"(value.y), "=r"(value.z), "=r"(value.w)
                 : "l"(from));
  return value;
}

// Adds the products of a lane's chunks of four rows, eight apart, and of a column from each block of eight.
template <class M, int Blocks, int Words>
JS_DEVICE void multiply_chunks(typename M::Acc (&sums)[2][Blocks][4], const typename M::Word (&rows)[4][Words],
                               const typename M::Word (&columns)[Blocks][Words]) {
  JS_UNROLL
  for (int w = 0; w < Words; w += 2) {
    typename M::Word a[2][4], b[Blocks][2];
    JS_UNROLL
    for (int i = 0; i < 8; ++i) a[i / 4][i % 4] = M::prepare(rows[i / 4 * 2 + i % 2][w + i % 4 / 2]);
    JS_UNROLL
    for (int i = 0; i < 2 * Blocks; ++i) b[i / 2][i % 2] = columns[i / 2][w + i % 2];
    M::run(sums, a, b);
  }
}

template <class M, int N, int Ahead, class Job>
__global__ void __launch_bounds__(kTileRows) conv_direct_kernel(const __grid_constant__ Job job) {
  using T = typename M::T;
  using Word = typename M::Word;
  constexpr int V = kPerChunk<T>, kWords = 16 / sizeof(Word);
  sync_dependent_launch();
  const Tiles& tiles = job.tiles;
  const int tile = job.tile(blockIdx.x), first_column = job.column_block(blockIdx.x) * N;
  const int quarter = threadIdx.x / 32, g = lane_id() / 4, t = lane_id() % 4;
  const int live = tiles.live(tile), target = tiles.target(tile, threadIdx.x);
  if (quarter == 0) tiles.prefetch_sources(tile, live);
  int targets[2][2];
  JS_UNROLL
  for (int r = 0; r < 4; ++r) {
    targets[r / 2][r % 2] = __shfl_sync(kAllLanes, target, g + 8 * r);
    job.template prefetch_residual<N>(targets[r / 2][r % 2], first_column);
  }
  typename M::Acc sums[2][N / 8][4] = {};

  for (int first = 0; first < live; first += 32) {
    const Tiles::Step mine = tiles.step(tile, lesser(first + lane_id(), tiles.taps - 1));
    unsigned todo = __ballot_sync(kAllLanes, first + lane_id() < live && (mine.quarters() >> quarter & 1));
    if (!todo) continue;

    // Each of `Ahead` slots has the operands of one group under way, and the row numbers of its next tap. The slots
    // take the taps in turn, so the first that stays empty ends the loop. A lone slot walks each tap's groups too.
    int upcoming[Ahead], sources[4], group = job.groups;
    unsigned unnumbered = todo;  // the taps whose row numbers aren't fetched yet
    const uint4* weights = nullptr;
    uint4 row_chunks[Ahead][4], column_chunks[Ahead][N / 8];
    const auto fetch_numbers = [&](int slot) {
      if (unnumbered) upcoming[slot] = tiles.source(tile, first + __ffs(unnumbered) - 1, threadIdx.x);
      unnumbered &= unnumbered - 1;
    };
    const auto fetch_weights = [&](int slot) {
      JS_UNROLL
      for (int n = 0; n < N / 8; ++n) column_chunks[slot][n] = weights[n * 32];
    };
    const auto fetch = [&](int slot) {
      if (Ahead > 1 || group == job.groups) {
        if (!todo) return false;
        const int tap = __shfl_sync(kAllLanes, mine.tap(), __ffs(todo) - 1);
        weights = job.weights_of(tap, first_column) + g * 4 + PackedLayout::swizzled(g, t);
        JS_UNROLL
        for (int r = 0; r < 4; ++r) sources[r] = __shfl_sync(kAllLanes, upcoming[slot], g + 8 * r);
        todo &= todo - 1;
        fetch_numbers(slot);
        group = 0;
      } else {
        weights += job.group_stride();
      }
      const auto column = job.column((group++ * 4 + t) * V);
      JS_UNROLL
      for (int r = 0; r < 4; ++r) row_chunks[slot][r] = load_once(column.at(sources[r]), column.has(sources[r]));
      if (Ahead > 1) fetch_weights(slot);
      return true;
    };

    bool full[Ahead];
    JS_UNROLL
    for (int slot = 0; slot < Ahead; ++slot) fetch_numbers(slot);
    JS_UNROLL
    for (int slot = 0; slot < Ahead; ++slot) full[slot] = fetch(slot);
    while (full[0]) {
      JS_UNROLL
      for (int slot = 0; slot < Ahead; ++slot) {
        if (!full[slot]) break;
        // A lone slot is copied and refilled before the products. To save registers, its weights come only now.
        if (Ahead == 1) fetch_weights(slot);
        Word rows[4][kWords], columns[N / 8][kWords];
        memcpy(rows, row_chunks[slot], sizeof(rows)), memcpy(columns, column_chunks[slot], sizeof(columns));
        if (Ahead == 1) full[slot] = fetch(slot);
        multiply_chunks<M>(sums, rows, columns);
        if (Ahead > 1) full[slot] = fetch(slot);
      }
    }
  }
  job.store_rows(sums[0], targets[0], first_column, job.factors(first_column));
  job.store_rows(sums[1], targets[1], first_column, job.factors(first_column));
}

// It loads `Ahead` groups before their products. More than one needs rows of a single group.
template <class M, int N, int Ahead = 1>
struct DirectConv {
  static constexpr int kWidth = N;

  template <class Job>
  static void run(Context& ctx, const Job& job) {
    if (Ahead > 1 && job.groups > 1) throw std::logic_error("this kernel takes rows of one group");
    launch<conv_direct_kernel<M, N, Ahead, Job>>(ctx, {dim3(job.parts), kTileRows}, job);
  }
};

}  // namespace jsparse
