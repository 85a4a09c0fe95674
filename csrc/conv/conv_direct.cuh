// Convolution with operands loaded straight into registers: narrow layers, and those off the tensor cores or before
// sm_80.
//
// A warp computes 32 rows by N channels and skips the taps that those rows lack; there is no shared memory and no
// barrier. The order of the inner dimension doesn't matter if both operands share it, so each thread's fragment is
// simply one 16-byte load. Weights come through L1.
#pragma once

#include "conv/conv_job.cuh"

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

template <class M, int N, class Job>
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

    // Row numbers are fetched one tap ahead of the features, and features one group ahead of the products.
    int upcoming = tiles.source(tile, first + __ffs(todo) - 1, threadIdx.x), sources[4], group = job.groups;
    const uint4* next_weights = nullptr;
    uint4 next[4];
    const auto fetch = [&] {
      if (group == job.groups) {
        if (!todo) return false;
        const int tap = __shfl_sync(kAllLanes, mine.tap(), __ffs(todo) - 1);
        next_weights = job.weights_of(tap, first_column) + g * 4 + (t ^ g / 2);
        JS_UNROLL
        for (int r = 0; r < 4; ++r) sources[r] = __shfl_sync(kAllLanes, upcoming, g + 8 * r);
        todo &= todo - 1;
        if (todo) upcoming = tiles.source(tile, first + __ffs(todo) - 1, threadIdx.x);
        group = 0;
      } else {
        next_weights += job.group_stride();
      }
      const int c = (group++ * 4 + t) * V;
      const auto column = job.column(c);
      JS_UNROLL
      for (int r = 0; r < 4; ++r) next[r] = load_once(column.at(sources[r]), column.has(sources[r]));
      return true;
    };

    for (bool more = fetch(); more;) {
      Word rows[4][kWords], columns[N / 8][kWords];
      memcpy(rows, next, sizeof(rows));
      JS_UNROLL
      for (int n = 0; n < N / 8; ++n) {
        const uint4 chunk = next_weights[n * 32];
        memcpy(columns[n], &chunk, 16);
      }
      more = fetch();
      JS_UNROLL
      for (int w = 0; w < kWords; w += 2) {
        Word a[2][4], b[N / 8][2];
        JS_UNROLL
        for (int i = 0; i < 8; ++i) a[i / 4][i % 4] = M::prepare(rows[i / 4 * 2 + i % 2][w + i % 4 / 2]);
        JS_UNROLL
        for (int i = 0; i < N / 4; ++i) b[i / 2][i % 2] = columns[i / 2][w + i % 2];
        M::run(sums, a, b);
      }
    }
  }
  job.store_rows(sums[0], targets[0], first_column, job.factors(first_column));
  job.store_rows(sums[1], targets[1], first_column, job.factors(first_column));
}

template <class M, int N>
struct DirectConv {
  static constexpr int kWidth = N;

  template <class Job>
  static void run(Context& ctx, const Job& job) {
    launch<conv_direct_kernel<M, N, Job>>(ctx, {dim3(job.parts), kTileRows}, job);
  }
};

}  // namespace jsparse
