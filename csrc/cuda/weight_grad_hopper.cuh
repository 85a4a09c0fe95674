// The weight gradient on sm_90a. A block sums one block of channels of one share.
//
// Four producer warps gather the 64 pairs of a step into panels of [64 pairs][128 bytes of channels]: first those of
// x, then those of dy. Channels past the end of a row are left as they are, and reach only sums that aren't stored.
#pragma once

#include "cuda/pipeline.cuh"
#include "cuda/weight_grad_job.cuh"
#include "cuda/wgmma.cuh"

namespace jsparse {

template <class Shape>
__global__ void __launch_bounds__(Shape::kThreads, Shape::kResident)
    weight_grad_hopper_kernel(const __grid_constant__ WeightGradJob<typename Shape::T> job) {
#if JS_HOPPER
  typename Shape::Ring ring(128, Shape::kReleases);
  await_inputs();
  const int index = blockIdx.x / job.blocks(), block = blockIdx.x % job.blocks();
  const int input = block / job.output_blocks * Shape::kInputs, output = block % job.output_blocks * Shape::kOutputs;
  const int warp = __shfl_sync(kAllLanes, threadIdx.x / 32, 0);
  const Share share = job.shares[index];
  if (warp < Shape::kConsumers)
    Shape::consume(job, ring, warp, __shfl_sync(kAllLanes, share.steps(), 0), index, input, output);
  else
    Shape::produce(job, ring, warp - Shape::kConsumers, share, input, output);
#else
  __trap();
#endif
}

// The producer side, for a block of In by Out channels.
template <class T_, int In, int Out, int Resident>
struct GatheredPairs {
  using T = T_;
  static constexpr int kInputs = In, kOutputs = Out, kResident = Resident;
  static constexpr int kPanelChannels = 128 / sizeof(T), kPanelBytes = kStepPairs * 128;
  static constexpr int kInputPanels = ceil_div(In, kPanelChannels), kOutputPanels = ceil_div(Out, kPanelChannels);
  static constexpr int kStageBytes = (kInputPanels + kOutputPanels) * kPanelBytes;
  using Ring = Pipeline<lesser(6, (224 << 10) / Resident / kStageBytes), kStageBytes>;

  // A warp copies 16 pairs of each step. Its 32 lanes hold their 32 row numbers, fetched four steps ahead.
  static JS_DEVICE void produce(const WeightGradJob<T>& job, Ring& ring, int warp, Share share, int input, int output) {
    constexpr int kAhead = 4;
    const int steps = share.steps(), chunk = lane_id() % 8;
    const int* list = reinterpret_cast<const int*>(job.lists.pairs + share.tap * job.lists.stride) + lane_id() % 2;
    int rows[kAhead], next[kAhead];
    const auto fetch = [&](int first) {
      JS_UNROLL
      for (int s = 0; s < kAhead; ++s) {
        const int64_t at = share.pair(first + s) + 16 * warp + lane_id() / 2;
        next[s] = at >= share.pairs ? -1 : job.lists.pairs ? list[2 * at] : int(at);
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
};

// 16-bit features: each warpgroup multiplies one panel of x, transposed, by all of dy.
template <class T, int In, int Out, int Resident>
struct HopperWeightGrad : GatheredPairs<T, In, Out, Resident> {
  using Base = GatheredPairs<T, In, Out, Resident>;
  static constexpr int kConsumers = In / 16, kReleases = kConsumers, kThreads = 32 * kConsumers + 128;

  static void run(Context& ctx, const WeightGradJob<T>& job) {
    launch<weight_grad_hopper_kernel<HopperWeightGrad>>(
        ctx, {dim3(job.share_count * job.blocks()), kThreads, Base::Ring::kSharedBytes}, job);
  }

  static JS_DEVICE void consume(const WeightGradJob<T>& job, typename Base::Ring& ring, int warp, int steps, int share,
                                int input, int output) {
    if (!steps) return;
    float sums[Out / 8][4] = {};
    for (int step = 0; step < steps; ++step) {
      const uint32_t stage = ring.front();
      const uint64_t a = describe<128>(stage + warp / 4 * Base::kPanelBytes, Base::kPanelBytes);
      const uint64_t b = describe<128>(stage + Base::kInputPanels * Base::kPanelBytes, Base::kPanelBytes);
      wgmma_batch(sums, [&] {
        JS_UNROLL
        for (int pair = 0; pair < kStepPairs; pair += 16) wgmma<T, true>(sums, a + pair * 8, b + pair * 8);
      });
      ring.release();
    }
    JS_UNROLL
    for (int i = 0; i < Out / 4; ++i) {
      const int row = input + 16 * warp + i % 2 * 8 + lane_id() / 4, column = output + i / 2 * 8 + lane_id() % 4 * 2;
      if (row < job.inputs && column < job.outputs)
        store<2>(job.partial(share, row) + column, {sums[i / 2][i % 2 * 2], sums[i / 2][i % 2 * 2 + 1]});
    }
  }
};

// TF32, which wgmma can't transpose: WarpsIn by WarpsOut warps read fragments from the panels, with the channel
// permutation of cuda/weight_grad_direct.cuh. Each sums 32 * In by 32 * Out channels.
template <int In, int Out, int WarpsIn, int WarpsOut, int Resident>
struct HopperTf32WeightGrad : GatheredPairs<float, 32 * In * WarpsIn, 32 * Out * WarpsOut, Resident> {
  using Base = GatheredPairs<float, 32 * In * WarpsIn, 32 * Out * WarpsOut, Resident>;
  using M = Mma<float, false>;
  static constexpr int kConsumers = WarpsIn * WarpsOut, kReleases = 32 * kConsumers, kThreads = 32 * kConsumers + 128;

  static void run(Context& ctx, const WeightGradJob<float>& job) {
    launch<weight_grad_hopper_kernel<HopperTf32WeightGrad>>(
        ctx, {dim3(job.share_count * job.blocks()), kThreads, Base::Ring::kSharedBytes}, job);
  }

  static JS_DEVICE void consume(const WeightGradJob<float>& job, typename Base::Ring& ring, int warp, int steps,
                                int share, int input, int output) {
    if (!steps) return;
    const int g = lane_id() / 4, t = lane_id() % 4, x_panel = warp / WarpsOut * In, dy_panel = warp % WarpsOut * Out;
    float sums[2 * In][4 * Out][4] = {};
    for (int step = 0; step < steps; ++step) {
      const uint32_t stage = ring.front();
      JS_UNROLL
      for (int first = 0; first < kStepPairs; first += 8) {
        uint32_t a[2 * In][4], b[4 * Out][2];
        JS_UNROLL
        for (int half = 0; half < 2; ++half) {
          // Taking every other pair spreads the lanes over all banks.
          const uint32_t at = stage + first * 128 + swizzled(2 * t + half, g);
          const auto read = [&](int panel, uint32_t& e0, uint32_t& e1, uint32_t& e2, uint32_t& e3) {
            asm volatile("ld.shared.v4.u32 {%0,%1,%2,%3}, [%4];"
                         : "=r"(e0), "=r"(e1), "=r"(e2), "=r"(e3)
                         : "r"(at + panel * Base::kPanelBytes));
          };
          JS_UNROLL
          for (int u = 0; u < In; ++u)
            read(x_panel + u, a[2 * u][2 * half], a[2 * u][2 * half + 1], a[2 * u + 1][2 * half],
                 a[2 * u + 1][2 * half + 1]);
          JS_UNROLL
          for (int u = 0; u < Out; ++u)
            read(Base::kInputPanels + dy_panel + u, b[4 * u][half], b[4 * u + 1][half], b[4 * u + 2][half],
                 b[4 * u + 3][half]);
        }
        M::run(sums, a, b);
      }
      ring.release_own();
    }
    job.store_permuted(sums, share, input + 32 * x_panel, output + 32 * dy_panel);
  }
};

}  // namespace jsparse
