// The weight gradient on sm_90a. A block sums one block of channels of one slice.
//
// Four producer warps gather the 64 pairs of a step into panels of [64 pairs][128 bytes of channels]: first those of
// x, then those of dy. Channels past the end of a row are left as they are, and reach only sums that aren't stored.
#pragma once

#include "conv/weight_grad_job.cuh"
#include "core/pipeline.cuh"
#include "core/wgmma.cuh"

namespace jsparse {

template <class Shape>
__global__ void __launch_bounds__(Shape::kThreads, Shape::kResident)
    weight_grad_hopper_kernel(const __grid_constant__ WeightGradJob<typename Shape::T> job) {
#if JS_HOPPER
  typename Shape::Ring ring(128, Shape::kReleases);
  sync_dependent_launch();
  const int index = blockIdx.x / job.blocks(), block = blockIdx.x % job.blocks();
  const int input = block / job.output_blocks * Shape::kInputs, output = block % job.output_blocks * Shape::kOutputs;
  const int warp = __shfl_sync(kAllLanes, threadIdx.x / 32, 0);
  const Slice slice = job.slices[index];
  if (warp < Shape::kConsumers)
    Shape::consume(job, ring, warp, __shfl_sync(kAllLanes, slice.steps(), 0), index, input, output);
  else
    Shape::produce(job, ring, warp - Shape::kConsumers, slice, input, output);
#else
  __trap();
#endif
}

// A block of In by Out channels of 16 bits. Each warpgroup multiplies one panel of x, transposed, by all of dy.
template <class T_, int In, int Out, int Resident>
struct HopperWeightGrad {
  using T = T_;
  static constexpr int kInputs = In, kOutputs = Out, kResident = Resident;
  static constexpr int kConsumers = In / 16, kReleases = kConsumers, kThreads = 32 * kConsumers + 128;
  static constexpr int kPanelChannels = 128 / sizeof(T), kPanelBytes = kStepPairs * 128;
  static constexpr int kInputPanels = ceil_div(In, kPanelChannels), kOutputPanels = ceil_div(Out, kPanelChannels);
  static constexpr int kStageBytes = (kInputPanels + kOutputPanels) * kPanelBytes;
  using Ring = Pipeline<lesser(6, (224 << 10) / Resident / kStageBytes), kStageBytes>;

  static void run(Context& ctx, const WeightGradJob<T>& job) {
    launch<weight_grad_hopper_kernel<HopperWeightGrad>>(
        ctx, {dim3(job.slice_count * job.blocks()), kThreads, Ring::kSharedBytes}, job);
  }

  // A warp copies 16 pairs of each step. Its 32 lanes hold their 32 row numbers, fetched four steps ahead.
  static JS_DEVICE void produce(const WeightGradJob<T>& job, Ring& ring, int warp, Slice slice, int input, int output) {
    constexpr int kAhead = 4;
    const int steps = slice.steps(), chunk = lane_id() % 8;
    const int* list = reinterpret_cast<const int*>(job.lists.pairs + slice.tap * job.lists.stride) + lane_id() % 2;
    int rows[kAhead], next[kAhead];
    const auto fetch = [&](int first) {
      JS_UNROLL
      for (int s = 0; s < kAhead; ++s) {
        const int64_t at = slice.pair(first + s) + 16 * warp + lane_id() / 2;
        next[s] = at >= slice.pairs ? -1 : job.lists.pairs ? list[2 * at] : int(at);
      }
    };
    const auto copy = [&](uint32_t to, const T* features, int channels, int row, int first, int width) {
      first += chunk * kPerChunk<T>;
      const T* from = features + first + uint64_t(uint32_t(row)) * uint32_t(channels);
      JS_UNROLL
      for (int c = 0; c < width; c += kPanelChannels, to += kPanelBytes)
        if (c + chunk * kPerChunk<T> < width && first + c < channels) copy_or_zero(to, from + c, row >= 0);
    };
    fetch(0);
    for (int first = 0; first < steps; first += kAhead) {
      memcpy(rows, next, sizeof(rows));
      fetch(first + kAhead);
      JS_UNROLL
      for (int s = 0; s < kAhead; ++s) {
        if (first + s >= steps) break;
        const uint32_t stage = ring.acquire() + 16 * warp * 128;
        JS_UNROLL
        for (int i = 0; i < 16; i += 4) {
          const int pair = i + lane_id() / 8;
          const uint32_t to = stage + swizzled(pair, chunk);
          copy(to, job.x, job.inputs, __shfl_sync(kAllLanes, rows[s], 2 * pair), input, In);
          copy(to + kInputPanels * kPanelBytes, job.dy, job.outputs, __shfl_sync(kAllLanes, rows[s], 2 * pair + 1),
               output, Out);
        }
        ring.commit();
      }
    }
    ring.drain();
  }

  static JS_DEVICE void consume(const WeightGradJob<T>& job, Ring& ring, int warp, int steps, int slice, int input,
                                int output) {
    if (!steps) return;
    float sums[Out / 8][4] = {};
    for (int step = 0; step < steps; ++step) {
      const uint32_t stage = ring.front();
      const uint64_t a = matrix_descriptor<128>(stage + warp / 4 * kPanelBytes, kPanelBytes);
      const uint64_t b = matrix_descriptor<128>(stage + kInputPanels * kPanelBytes, kPanelBytes);
      wgmma_batch(sums, [&] {
        JS_UNROLL
        for (int pair = 0; pair < kStepPairs; pair += 16) wgmma<T, true>(sums, a + pair * 8, b + pair * 8);
      });
      ring.release();
    }
    job.store_fragments(sums, slice, input + 16 * warp, output);
  }
};

}  // namespace jsparse
