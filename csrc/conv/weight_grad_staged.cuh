// The weight gradient on the sm_80 tier, through shared memory. A block sums one block of channels of one slice.
//
// A stage has panels of [pairs][128 bytes of channels]: first those of x, then those of dy. Channels past the end of a
// row are left as they are, and reach only sums that aren't stored.
#pragma once

#include "conv/weight_grad_job.cuh"
#include "core/stages.cuh"

namespace jsparse {

template <class Shape>
__global__ void __launch_bounds__(Shape::kThreads, Shape::kResident)
    weight_grad_staged_kernel(const __grid_constant__ WeightGradJob<typename Shape::T> job) {
  sync_dependent_launch();
  const int block = blockIdx.x % job.blocks();
  Shape::sum(job, blockIdx.x / job.blocks(), block / job.output_blocks * Shape::kInputs,
             block % job.output_blocks * Shape::kOutputs);
}

// The warps cut a block of In by Out channels into InWarps by OutWarps parts. A stage has `Bytes` of each channel.
template <class M, int In, int Out, int InWarps, int OutWarps, int Bytes, int Stages, int Resident>
struct StagedWeightGrad {
  using T = typename M::T;
  static constexpr int kInputs = In, kOutputs = Out, kResident = Resident, kThreads = 32 * InWarps * OutWarps;
  static constexpr int kPairs = Bytes / sizeof(T), kStagesPerStep = kStepPairs / kPairs,
                       kProductPairs = 8 * M::kPerWord;
  static constexpr int kPanelChannels = 128 / sizeof(T), kPanelBytes = kPairs * 128;
  static constexpr int kInputBytes = ceil_div(In, kPanelChannels) * kPanelBytes;
  static constexpr int kStageBytes = kInputBytes + ceil_div(Out, kPanelChannels) * kPanelBytes;
  static constexpr int kRows = In / InWarps / 16, kColumns = Out / OutWarps / 8;  // a warp's fragments
  static_assert(Stages * kStageBytes <= kTierSharedBytes && kRows % 2 == 0 && kColumns % 4 == 0);
  using Sums = float[kRows][kColumns][4];

  static void run(Context& ctx, const WeightGradJob<T>& job) {
    launch<weight_grad_staged_kernel<StagedWeightGrad>>(
        ctx, {dim3(job.slice_count * job.blocks()), kThreads, Stages * kStageBytes}, job);
  }

  static JS_DEVICE uint32_t place(int pair, int channel) {
    const uint32_t chunk = uint32_t(channel) / kPerChunk<T>;
    return chunk / 8 * kPanelBytes + swizzled(pair, chunk % 8);
  }

  // Eight threads copy the two rows of a pair, which they fetched a stage ahead.
  class Loader {
   public:
    JS_DEVICE Loader(const WeightGradJob<T>& job, Slice slice, int input, int output)
        : job_(job), slice_(slice), input_(input), output_(output) {
      fetch();
    }

    JS_DEVICE void copy(uint32_t stage) {
      JS_UNROLL
      for (int i = 0; i < kMine; ++i) {
        if ((i + 1) * kPairsAtOnce > kPairs && pair(i) >= kPairs) break;
        const uint32_t to = stage + swizzled(pair(i), threadIdx.x % 8);
        copy_row<In>(to, job_.x, job_.inputs, next_[i].source, input_);
        copy_row<Out>(to + kInputBytes, job_.dy, job_.outputs, next_[i].target, output_);
      }
      ++stage_, fetch();
    }

   private:
    static constexpr int kPairsAtOnce = kThreads / 8, kMine = ceil_div(kPairs, kPairsAtOnce);

    static JS_DEVICE int pair(int i) { return threadIdx.x / 8 + i * kPairsAtOnce; }

    JS_DEVICE void fetch() {
      const int64_t first = slice_.pair(stage_ / kStagesPerStep) + stage_ % kStagesPerStep * kPairs;
      JS_UNROLL
      for (int i = 0; i < kMine; ++i)
        next_[i] = first + pair(i) < slice_.pairs ? job_.lists.at(slice_.tap, first + pair(i)) : Pair{-1, -1};
    }

    template <int Width>
    static JS_DEVICE void copy_row(uint32_t to, const T* features, int channels, int row, int first) {
      const int mine = threadIdx.x % 8 * kPerChunk<T>;
      const T* from = features + first + mine + uint64_t(uint32_t(row)) * uint32_t(channels);
      JS_UNROLL
      for (int c = 0; c < Width; c += kPanelChannels, to += kPanelBytes)
        if (c + mine < Width && first + c + mine < channels) copy_or_zero(to, from + c, row >= 0);
    }

    const WeightGradJob<T>& job_;
    const Slice slice_;
    const int input_, output_;
    uint32_t stage_ = 0;
    Pair next_[kMine];
  };

  // The fragments of one product, from the warp's first `input` and `output` within the block.
  static JS_DEVICE void load_fragments(uint32_t (&a)[kRows][4], uint32_t (&b)[kColumns][2], uint32_t x, int input,
                                       int output) {
    const uint32_t dy = x + kInputBytes, lane = lane_id();
    if constexpr (M::kTf32) {
      // There is no transposing load of 32-bit values, so channels are permuted as `store_permuted` says. With the
      // pairs 2t and 2t + 1, the eight lanes that read together meet in no bank.
      JS_UNROLL
      for (int half = 0; half < 2; ++half) {
        const auto four = [&](uint32_t panels, int first) {
          return load_shared<4>(panels + place(lane % 4 * 2 + half, first + lane / 4 * 4));
        };
        JS_UNROLL
        for (int m = 0; m < kRows; m += 2) {
          const auto words = four(x, input + 16 * m);
          for (int e = 0; e < 4; ++e) a[m + e / 2][2 * half + e % 2] = M::prepare(words.at[e]);
        }
        JS_UNROLL
        for (int n = 0; n < kColumns; n += 4) {
          const auto words = four(dy, output + 8 * n);
          for (int e = 0; e < 4; ++e) b[n + e][half] = M::prepare(words.at[e]);
        }
      }
    } else {
      JS_UNROLL
      for (int m = 0; m < kRows; ++m)
        load_matrices<true>(x + place(lane / 16 * 8 + lane % 8, input + 16 * m + lane / 8 % 2 * 8), a[m][0], a[m][1],
                            a[m][2], a[m][3]);
      JS_UNROLL
      for (int n = 0; n < kColumns; n += 2)
        load_matrices<true>(dy + place(lane % 16, output + 8 * n + lane / 16 * 8), b[n][0], b[n][1], b[n + 1][0],
                            b[n + 1][1]);
    }
  }

  static JS_DEVICE void sum(const WeightGradJob<T>& job, int index, int input, int output) {
    const Slice slice = job.slices[index];
    if (!slice.pairs) return;
    const int warp = threadIdx.x / 32, my_input = warp / OutWarps * 16 * kRows,
              my_output = warp % OutWarps * 8 * kColumns;
    Loader loader(job, slice, input, output);
    Sums sums = {};
    for_each_stage<Stages, kStageBytes>(
        slice.steps() * kStagesPerStep, [&](uint32_t stage) { loader.copy(stage); },
        [&](uint32_t stage) {
          JS_UNROLL
          for (int pair = 0; pair < kPairs; pair += kProductPairs) {
            uint32_t a[kRows][4], b[kColumns][2];
            load_fragments(a, b, stage + pair * 128, my_input, my_output);
            M::run(sums, a, b);
          }
        });
    if constexpr (M::kTf32) {
      job.store_permuted(sums, index, input + my_input, output + my_output);
    } else {
      JS_UNROLL
      for (int m = 0; m < kRows; ++m)
        job.store_fragments(sums[m], index, input + my_input + 16 * m, output + my_output);
    }
  }
};

}  // namespace jsparse
