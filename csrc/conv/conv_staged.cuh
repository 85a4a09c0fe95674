// Convolution on the sm_80 tier, through shared memory: one block computes a tile of 128 rows by N channels.
//
// A stage has some groups of 64 bytes of one tap. Each is a slab of the tile's rows and then the block's columns of
// weights, both with the swizzle of conv/packed.h. Quarters of the tile that lack the tap are neither copied nor
// multiplied.
#pragma once

#include "conv/conv_job.cuh"
#include "conv/packed.h"
#include "core/stages.cuh"

namespace jsparse {

template <class Shape, class Job>
__global__ void __launch_bounds__(Shape::kThreads, Shape::kResident)
    conv_staged_kernel(const __grid_constant__ Job job) {
  sync_dependent_launch();
  Shape::compute(job);
}

// Each quarter of the tile has `ColumnWarps` warps. `Resident` blocks have registers on a multiprocessor.
template <class M, int N, int ColumnWarps, int Groups, int Stages, int Resident>
struct StagedConv {
  using T = typename M::T;
  static constexpr int kWidth = N, kResident = Resident, kThreads = kTileRows * ColumnWarps;
  static constexpr int kFragments = 2, kColumns = N / ColumnWarps;
  static constexpr int kRowBytes = kTileRows * 64, kSlabBytes = kRowBytes + N * 64, kStageBytes = Groups * kSlabBytes;
  static_assert(Stages * kStageBytes <= kTierSharedBytes && kColumns % 32 == 0 && N * 4 % kThreads == 0);
  using Sums = typename M::Acc[kFragments][1][kColumns / 8][4];

  template <class Job>
  static void run(Context& ctx, const Job& job) {
    launch<conv_staged_kernel<StagedConv, Job>>(ctx, {dim3(job.parts), kThreads, Stages * kStageBytes}, job);
  }

  static JS_DEVICE uint32_t place(int row, int chunk) { return row * 64 + PackedLayout::swizzled(row, chunk) * 16; }

  // Walks the tile's taps and their groups. Four threads copy a row, whose number they fetched a tap ahead.
  class Loader {
   public:
    JS_DEVICE explicit Loader(const ConvOperands<T>& job) : job_(job) { fetch(); }

    // Gives the quarters that the stage has.
    JS_DEVICE int copy(uint32_t stage) {
      if (!group_) step_ = next_step_, memcpy(sources_, next_, sizeof(next_)), ++tap_, fetch();
      JS_UNROLL
      for (int i = 0; i < Groups; ++i)
        if (!i || group_ + i < job_.groups) copy_group(stage + i * kSlabBytes, group_ + i);
      group_ = group_ + Groups < job_.groups ? group_ + Groups : 0;
      return step_.quarters();
    }

   private:
    static constexpr int kRowsAtOnce = kThreads / 4, kRows = kTileRows / kRowsAtOnce;

    static JS_DEVICE int position(int i) { return threadIdx.x / 4 + i * kRowsAtOnce; }

    JS_DEVICE void fetch() {
      if (tap_ >= job_.tiles.taps) return;
      next_step_ = job_.tiles.step(tile_, tap_);
      JS_UNROLL
      for (int i = 0; i < kRows; ++i) next_[i] = job_.tiles.source(tile_, tap_, position(i));
    }

    JS_DEVICE void copy_group(uint32_t to, int group) const {
      const int chunk = threadIdx.x % 4, c = (group * 4 + chunk) * kPerChunk<T>;
      const auto column = job_.column(c);
      JS_UNROLL
      for (int i = 0; i < kRows; ++i)
        if (step_.quarters() >> position(i) / 32 & 1)
          copy_or_zero(to + place(position(0), chunk) + i * kRowsAtOnce * 64, column.at(sources_[i]),
                       column.has(sources_[i]));
      const uint4* weights = weights_ + (int64_t(step_.tap()) * job_.groups + group) * job_.group_stride();
      JS_UNROLL
      for (int i = 0; i < N * 4; i += kThreads)
        copy_or_zero(to + kRowBytes + (i + threadIdx.x) * 16, weights + i, true);
    }

    const ConvOperands<T>& job_;
    const int tile_ = job_.tile(blockIdx.x);
    const uint4* const weights_ = job_.weights_of(0, job_.column_block(blockIdx.x) * N) + threadIdx.x;
    int tap_ = 0, group_ = 0, sources_[kRows], next_[kRows];
    Tiles::Step step_, next_step_;
  };

  // Adds one group's products. `rows` and `columns` are the addresses that this lane gives for the group's first 32
  // bytes, and those of the other 32 differ in that one bit.
  static JS_DEVICE void multiply(Sums& sums, uint32_t rows, uint32_t columns) {
    uint32_t a[2][kFragments][1][4], b[2][kColumns / 8][2];
    JS_UNROLL
    for (int half = 0; half < 2; ++half) {
      JS_UNROLL
      for (int m = 0; m < kFragments; ++m) {
        uint32_t (&words)[4] = a[half][m][0];
        load_matrices<false>((rows ^ 32 * half) + m * 16 * 64, words[0], words[1], words[2], words[3]);
        for (uint32_t& word : words) word = M::prepare(word);
      }
      JS_UNROLL
      for (int n = 0; n < kColumns / 8; n += 2)
        load_matrices<false>((columns ^ 32 * half) + n * 8 * 64, b[half][n][0], b[half][n][1], b[half][n + 1][0],
                             b[half][n + 1][1]);
      JS_UNROLL
      for (int m = 0; m < kFragments; ++m) M::run(sums[m], a[half][m], b[half]);
    }
  }

  template <class Job>
  static JS_DEVICE void compute(const Job& job) {
    const int tile = job.tile(blockIdx.x), warp = __shfl_sync(kAllLanes, threadIdx.x / 32, 0), lane = lane_id();
    const int first_row = warp / ColumnWarps * 16 * kFragments, first_column = warp % ColumnWarps * kColumns;
    const int block_column = job.column_block(blockIdx.x) * N;
    const uint32_t rows = place(first_row + lane % 16, lane / 16);
    const uint32_t columns = kRowBytes + place(first_column + lane / 16 * 8 + lane % 8, lane / 8 % 2);
    Loader loader(job);
    const int live = job.tiles.live(tile);
    if (warp == 0) job.tiles.prefetch_sources(tile, live);
    const int target = job.tiles.target(tile, first_row + lane / 8 % kFragments * 16 + lane % 8);
    const int lower_target = job.tiles.target(tile, first_row + lane / 8 % kFragments * 16 + 8 + lane % 8);
    const auto target_of = [&](int m, int half) {
      return __shfl_sync(kAllLanes, half ? lower_target : target, 8 * m + lane / 4);
    };
    if (job.has_residual() && !first_column)
      for (int i = 0; i < 2 * kFragments; ++i) job.template prefetch_residual<N>(target_of(i / 2, i % 2), block_column);
    Sums sums = {};
    uint32_t queue = 0;  // four bits for the quarters of each stage under way, the oldest lowest
    int queued = 0, group = 0;
    for_each_stage<Stages, kStageBytes>(
        live * ceil_div(job.groups, Groups), [&](uint32_t stage) { queue |= loader.copy(stage) << 4 * queued++; },
        [&](uint32_t stage) {
          const bool used = queue >> first_row / 32 & 1;
          JS_UNROLL
          for (int i = 0; i < Groups; ++i, stage += kSlabBytes)
            if (used && (!i || group + i < job.groups)) multiply(sums, stage + rows, stage + columns);
          queue >>= 4, --queued, group = group + Groups < job.groups ? group + Groups : 0;
        });
    const int column = block_column + first_column;
    JS_UNROLL
    for (int m = 0; m < kFragments; ++m)
      job.store_rows(sums[m][0], {target_of(m, 0), target_of(m, 1)}, column, job.factors(column));
  }
};

}  // namespace jsparse
