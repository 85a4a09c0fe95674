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

  // Eight threads copy a run of four pairs of each step. A warp's 32 lanes hold its 32 row numbers, fetched four steps
  // ahead.
  static JS_DEVICE void produce(const WeightGradJob<T>& job, Ring& ring, int warp, Slice slice, int input, int output) {
    constexpr int kAhead = 4, kRun = 4;
    const int steps = slice.steps(), chunk = lane_id() % 8;
    const int* list = reinterpret_cast<const int*>(job.lists.pairs + slice.tap * job.lists.stride) + lane_id() % 2;
    const uint32_t place = swizzled(16 * warp + lane_id() / 8 * kRun, chunk), hop = slice.stride * kStepPairs;
    uint32_t at = slice.first * kStepPairs + 16 * warp + lane_id() / 2;
    int rows[kAhead], next[kAhead];
    const auto fetch = [&] {
      JS_UNROLL
      for (int s = 0; s < kAhead; ++s) {
        next[s] = at >= slice.pairs ? -1 : job.lists.pairs ? list[2 * int64_t(at)] : int(at);
        if (at < slice.pairs) at += hop;
      }
    };
    struct Side {
      const T* first;
      uint32_t row_bytes;
      int channels;  // of the block, from this thread's first
    };
    const auto side = [&](const T* features, int channels, int first, int width) {
      const int mine = chunk * kPerChunk<T>;
      return Side{features + first + mine, uint32_t(channels * sizeof(T)),
                  opaque(lesser(width, channels - first) - mine)};
    };
    const Side x = side(job.x, job.inputs, input, In), dy = side(job.dy, job.outputs, output, Out);
    const auto copy = [&](uint32_t to, const Side& from, int row, int width) {
      const char* address = row_address(from.first, row, from.row_bytes);
      JS_UNROLL
      for (int c = 0; c < width; c += kPanelChannels, to += kPanelBytes)
        if (c < from.channels) copy_or_zero(to, address + c * sizeof(T), row >= 0);
    };
    fetch();
    for (int first = 0; first < steps; first += kAhead) {
      memcpy(rows, next, sizeof(rows));
      fetch();
      JS_UNROLL
      for (int s = 0; s < kAhead; ++s) {
        if (first + s >= steps) break;
        int pairs[2 * kRun];
        JS_UNROLL
        for (int i = 0; i < 2 * kRun; ++i) pairs[i] = __shfl_sync(kAllLanes, rows[s], i, 2 * kRun);
        const uint32_t stage = ring.acquire() + place;
        JS_UNROLL
        for (int i = 0; i < kRun; ++i) {
          copy(stage ^ swizzled(i, 0), x, pairs[2 * i], In);
          copy((stage ^ swizzled(i, 0)) + kInputPanels * kPanelBytes, dy, pairs[2 * i + 1], Out);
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
