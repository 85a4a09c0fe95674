// Convolution on sm_90a: a block computes tiles of 128 rows by N channels, one after another.
//
// Producer warps gather 128 bytes of each row into a stage, and bring the matching weights with bulk copies. Two
// consumer warpgroups multiply 64 rows each, and each skips the taps that its rows lack. No feature passes through
// a register, so TF32 truncates them, where the other kernels round.
#pragma once

#include "conv/conv_job.cuh"
#include "conv/part_queue.cuh"
#include "core/wgmma.cuh"

namespace jsparse {

template <class Shape, class Job>
__global__ void __launch_bounds__(Shape::kThreads, Shape::kResident)
    conv_hopper_kernel(const __grid_constant__ Job job) {
#if JS_HOPPER
  // Every producer thread commits to a stage, two announce its weights, and eight consumer warps release it.
  typename Shape::Ring ring(32 * Shape::kProducers + 2, 8);
  PartQueue queue(Shape::kThreads / 32, Shape::Ring::kSharedBytes);
  sync_dependent_launch();
  const int warp = __shfl_sync(kAllLanes, threadIdx.x / 32, 0);
  if (warp < 8)
    Shape::consume(job, ring, queue, warp);
  else
    Shape::produce(job, ring, queue, warp - 8);
#else
  __trap();
#endif
}

// `Resident` blocks share a multiprocessor, so that one multiplies while another starts or stores.
template <class T_, int N, int Stages, int Resident, int Producers>
struct HopperConv {
  using T = T_;
  static constexpr int kWidth = N, kResident = Resident, kProducers = Producers, kThreads = 32 * (8 + Producers);
  static constexpr int kRowBytes = kTileRows * 128, kWeightBytes = N * 64;  // of one group
  using Ring = Pipeline<Stages, kRowBytes + 2 * kWeightBytes>;

  // With no second block to hide its waits, each consumer warp copies the epilogue's factors ahead, to a place of its
  // own.
  static constexpr bool kStagesFactors = Resident == 1;
  static constexpr int kFactorsOffset = Ring::kSharedBytes + PartQueue::kSharedBytes;

  template <class Job>
  static void run(Context& ctx, const Job& job) {
    const dim3 grid(lesser<uint32_t>(job.parts, Resident * multiprocessors()));
    const int bytes = kFactorsOffset + kStagesFactors * 8 * Job::Factors::staged_bytes(N);
    launch<conv_hopper_kernel<HopperConv, Job>>(ctx, {grid, kThreads, bytes}, job);
  }

  // Eight threads copy a run of rows in each half of the tile, so that all save work when a half skips a tap. A run
  // starts at a multiple of its length, so its rows' places differ by an exclusive or. The first two warps also bring
  // a group of weights each, and the last claims the next part.
  static JS_DEVICE void produce(const ConvOperands<T>& job, Ring& ring, PartQueue& queue, int warp) {
    constexpr int kRun = 16 / Producers;
    const Tiles& tiles = job.tiles;
    const int chunk = lane_id() % 8, first = (4 * warp + lane_id() / 8) * kRun;
    const uint32_t place = swizzled(first, chunk);
    for (uint32_t part = blockIdx.x; part < job.parts; part = queue.next()) {
      const int tile = job.tile(part), first_column = job.column_block(part) * N;
      Tiles::Step next_step;
      Pack<int, kRun> next[2];
      const auto fetch = [&](int j) {
        next_step = tiles.step(tile, j);
        for (int half = 0; half < 2; ++half) next[half] = tiles.run_of_sources<kRun>(tile, j, 64 * half + first);
      };
      fetch(0);
      const int live = __shfl_sync(kAllLanes, tiles.live(tile), 0);
      if (warp == 0) tiles.prefetch_sources(tile, live);
      for (int j = 0; j < live; ++j) {
        const Tiles::Step step{__shfl_sync(kAllLanes, next_step.code, 0)};
        const Pack<int, kRun> sources[2] = {next[0], next[1]};
        if (j + 1 < live) fetch(j + 1);
        const uint4* weights = job.weights_of(step.tap(), first_column) + warp * job.group_stride();
#pragma unroll 1
        for (int group = 0; group < job.groups; group += 2, weights += 2 * job.group_stride()) {
          const uint32_t stage = ring.acquire();
          if (warp < 2 && elected()) {
            const bool exists = group + warp < job.groups;
            ring.expect_bulk(exists ? kWeightBytes : 0);
            if (exists) ring.copy_bulk(stage + kRowBytes + warp * kWeightBytes, weights, kWeightBytes);
          }
          const auto column = job.column((group * 4 + chunk) * kPerChunk<T>);
          if (group + chunk / 4 < job.groups) {
            JS_UNROLL
            for (int half = 0; half < 2; ++half) {
              if (!(step.quarters() >> 2 * half & 3)) continue;
              JS_UNROLL
              for (int i = 0; i < kRun; ++i)
                copy_or_zero(((stage + place) ^ swizzled(i, 0)) + half * kRowBytes / 2, column.at(sources[half].at[i]),
                             column.has(sources[half].at[i]));
            }
          }
          ring.commit();
        }
      }
      if (gridDim.x == job.parts) break;
      if (warp == Producers - 1) queue.claim(job.claims, job.parts);
    }
    ring.drain();
  }

  template <class Job>
  static JS_DEVICE void consume(const Job& job, Ring& ring, PartQueue& queue, int warp) {
    const Tiles& tiles = job.tiles;
    using Factors = typename Job::Factors;
    const uint32_t staged = ring.base() + kFactorsOffset + warp * Factors::staged_bytes(N);
    const int half = warp / 4, position = warp * 16 + lane_id() / 4;
    for (uint32_t part = blockIdx.x; part < job.parts; part = queue.next()) {
      const int tile = job.tile(part), first_column = job.column_block(part) * N;
      const int targets[2] = {tiles.target(tile, position), tiles.target(tile, position + 8)};
      Tiles::Step step = tiles.step(tile, lesser(lane_id(), tiles.taps - 1));
      const int live = __shfl_sync(kAllLanes, tiles.live(tile), 0);
      job.template prefetch_residual<N>(targets[0], first_column);
      job.template prefetch_residual<N>(targets[1], first_column);
      if constexpr (kStagesFactors) job.factors(first_column).template stage<N>(staged, job.outputs - first_column);
      typename Mma<T, false>::Acc sums[N / 8][4] = {};
      unsigned used = 0;
      for (int j = 0; j < live; ++j, used >>= 1) {
        if (j % 32 == 0) {
          if (j) step = tiles.step(tile, lesser(j + lane_id(), live - 1));
          used = __ballot_sync(kAllLanes, step.quarters() >> 2 * half & 3);
        }
        if (!(used & 1)) {
          for (int group = 0; group < job.groups; group += 2) ring.skip();
          continue;
        }
        for (int group = 0; group < job.groups; group += 2) {
          const uint32_t stage = ring.front();
          const auto multiply = [&](int count) {
            const uint64_t a = matrix_descriptor<128>(stage + half * kRowBytes / 2),
                           b = matrix_descriptor<64>(stage + kRowBytes);
            wgmma_batch(sums, [&] {
              JS_UNROLL
              for (int i = 0; i < count; ++i)
                wgmma<T, false>(sums, a + 2 * i, b + i / 2 * (kWeightBytes / 16) + i % 2 * 2);
            });
          };
          group + 1 < job.groups ? multiply(4) : multiply(2);
          ring.release();
        }
      }
      if constexpr (kStagesFactors) await_copies<0>(), __syncwarp();
      job.store_rows(sums, targets, first_column,
                     kStagesFactors ? Factors::staged(staged, N) : job.factors(first_column));
      if (gridDim.x == job.parts) break;
    }
  }
};

}  // namespace jsparse
