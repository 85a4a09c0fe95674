// The TF32 weight gradient on sm_90a. wgmma can't transpose TF32, so both operands are turned by hand. They are
// truncated, as in conv/conv_hopper.cuh.
//
// A stage holds 32 pairs in panels of [32 pairs][32 channels]: first those of x, then those of dy. Consumers read x
// into registers. Each producer warp turns one panel of dy in place once it has landed, so that its row 8i + c holds
// channel 4c + i. In both, every 8 pairs are ordered even ones first, which spreads the lanes over all banks.
#pragma once

#include "conv/weight_grad_hopper.cuh"

namespace jsparse {

// Each warpgroup sums 64 of the `In` channels. A block that is alone on its multiprocessor needs two teams of four
// producer warps, which take the stages in turn.
template <int In, int Out, int Resident>
struct Tf32WeightGrad {
  using T = float;
  static constexpr int kInputs = In, kOutputs = Out, kResident = Resident, kTeams = Resident == 1 ? 2 : 1;
  static constexpr int kConsumers = In / 16, kReleases = 32 * kConsumers, kThreads = 32 * kConsumers + 128 * kTeams;
  static constexpr int kPairs = 32, kPanelBytes = kPairs * 128, kInputBytes = In / 32 * kPanelBytes;
  static constexpr int kStageBytes = kInputBytes + Out / 32 * kPanelBytes;
  static constexpr int kStages = lesser(7, (224 << 10) / Resident / kStageBytes);
  using Ring = Pipeline<kStages, kStageBytes>;
  static_assert(Out <= 4 * 32 && kStepPairs == 2 * kPairs);

  static void run(Context& ctx, const WeightGradJob<T>& job) {
    launch<weight_grad_hopper_kernel<Tf32WeightGrad>>(
        ctx, {dim3(job.slice_count * job.blocks()), kThreads, Ring::kSharedBytes}, job);
  }

  // A team starts the copies of one stage, and then turns the stage that it started `kLag` of its turns before.
  static JS_DEVICE void produce(const WeightGradJob<T>& job, Ring& ring, int warp, Slice slice, int input, int output) {
    constexpr int kLag = (kStages - 2) / kTeams;
    const int stages = 2 * slice.steps(), team = warp / 4, member = warp % 4;
    const auto fetch = [&](int stage) {
      const int64_t at = slice.pair(stage / 2) + stage % 2 * kPairs + lane_id();
      return at < slice.pairs ? job.lists.at(slice.tap, at) : Pair{-1, -1};
    };
    if (team) ring.advance();
    Ring landed = ring;
    Pair next[2] = {fetch(team), fetch(team + kTeams)};
    for (int first = team; first < stages + kLag * kTeams; first += 2 * kTeams) {
      const Pair pairs[2] = {next[0], next[1]};
      next[0] = fetch(first + 2 * kTeams), next[1] = fetch(first + 3 * kTeams);
      JS_UNROLL
      for (int i = 0; i < 2; ++i) {
        const int stage = first + i * kTeams, older = stage - kLag * kTeams;
        if (stage < stages) copy(job, ring.acquire(), member, pairs[i], input, output);
        for (int t = 0; t < kTeams; ++t) ring.advance();
        await_copies<kLag>();
        if (older < 0 || older >= stages) continue;
        if (member < Out / 32) turn(landed.address() + kInputBytes + member * kPanelBytes);
        landed.publish();
        if (kTeams == 2) landed.advance();
      }
    }
  }

  static JS_DEVICE void consume(const WeightGradJob<T>& job, Ring& ring, int warp, int steps, int slice, int input,
                                int output) {
    if (!steps) return;
    constexpr int kBatch = In > 128 ? 1 : 2;  // products of 8 pairs; with more, their rows of x would spill
    const int g = lane_id() / 4, t = lane_id() % 4;
    float sums[1][Out / 8][4] = {};
    for (int left = 2 * steps; left; --left) {
      const uint32_t stage = ring.front(), panel = stage + warp / 2 * kPanelBytes + g % 2 * 8;
      const uint64_t b = matrix_descriptor<128>(stage + kInputBytes);
      JS_UNROLL
      for (int batch = 0; batch < kPairs / 8; batch += kBatch) {
        uint32_t a[kBatch][4];
        JS_UNROLL
        for (int i = 0; i < 2 * kBatch; ++i) {
          const auto words =
              load_shared<2>(panel + (batch + i / 2) * 8 * 128 + swizzled(2 * t + i % 2, warp % 2 * 4 + g / 2));
          a[i / 2][i % 2 * 2] = words.at[0], a[i / 2][i % 2 * 2 + 1] = words.at[1];
        }
        wgmma_batch(sums[0], [&] {
          JS_UNROLL
          for (int i = 0; i < kBatch; ++i) wgmma<float, false>(sums[0], a[i], b + 2 * (batch + i));
        });
      }
      ring.release_own();
    }
    job.store_permuted(sums, slice, input + 16 * warp, output);
  }

 private:
  // Lane i brings pair i. A warp copies x for 8 of the pairs, and its own panel of dy for all of them.
  static JS_DEVICE void copy(const WeightGradJob<T>& job, uint32_t stage, int warp, Pair mine, int input, int output) {
    const int chunk = lane_id() % 8;
    input += 4 * chunk, output += 32 * warp + 4 * chunk;
    JS_UNROLL
    for (int i = 0; i < 8; i += 4) {
      const int pair = 8 * warp + i + lane_id() / 8, row = __shfl_sync(kAllLanes, mine.source, pair);
      const T* from = job.x + input + uint64_t(uint32_t(row)) * uint32_t(job.inputs);
      JS_UNROLL
      for (int c = 0; c < In; c += 32)
        if (input + c < job.inputs)
          copy_or_zero(stage + c / 32 * kPanelBytes + swizzled(pair, chunk), from + c, row >= 0);
    }
    if (warp >= Out / 32) return;
    JS_UNROLL
    for (int i = 0; i < kPairs; i += 4) {
      const int pair = i + lane_id() / 8, row = __shfl_sync(kAllLanes, mine.target, pair);
      if (output < job.outputs)
        copy_or_zero(stage + kInputBytes + warp * kPanelBytes + swizzled(pair, chunk),
                     job.dy + output + uint64_t(uint32_t(row)) * uint32_t(job.outputs), row >= 0);
    }
  }

  // A lane takes 4 channels of 8 pairs.
  static JS_DEVICE void turn(uint32_t panel) {
    const int c = lane_id() % 8, eight = lane_id() / 8;
    Pack<uint32_t, 4> rows[8];
    __syncwarp();
    JS_UNROLL
    for (int p = 0; p < 8; ++p) rows[p] = load_shared<4>(panel + eight * 8 * 128 + swizzled(p, c));
    __syncwarp();
    JS_UNROLL
    for (int j = 0; j < 8; ++j) {
      const int i = j / 2, odd = j % 2;
      store_shared(panel + i * 8 * 128 + swizzled(c, 2 * eight + odd),
                   {rows[odd].at[i], rows[2 + odd].at[i], rows[4 + odd].at[i], rows[6 + odd].at[i]});
    }
  }
};

}  // namespace jsparse
