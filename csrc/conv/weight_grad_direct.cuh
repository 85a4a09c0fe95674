// The weight gradient with operands loaded straight into registers. A warp sums one block of one slice.
//
// Pairs are the inner dimension. Lane (g, t) loads channels 4g to 4g + 3 of its pairs, so eight lanes read 32
// neighbouring channels, and the fragments' rows and columns are a permutation of the channels.
#pragma once

#include "conv/weight_grad_job.cuh"

namespace jsparse {

template <class Shape>
__global__ void __launch_bounds__(128)
    weight_grad_direct_kernel(const __grid_constant__ WeightGradJob<typename Shape::T> job) {
  sync_dependent_launch();
  const int worker = thread_index() / 32;
  if (worker < job.slice_count * job.blocks()) Shape::sum(job, worker / job.blocks(), worker % job.blocks());
}

// The block has 32 * In by 32 * Out channels. `Resident` warps fit on a multiprocessor.
template <class M, int In, int Out, int Resident>
struct DirectWeightGrad {
  using T = typename M::T;
  using Word = typename M::Word;
  static constexpr int kInputs = 32 * In, kOutputs = 32 * Out, kResident = Resident;
  static constexpr int kMine = 2 * M::kPerWord, kProductPairs = 4 * kMine;  // pairs in one product: per lane, per warp

  // Full float32 would lose its precision in one long sum, so a slice is summed in runs of 512 pairs.
  static constexpr bool kInRuns = std::is_same_v<T, float> && !M::kTensor;
  static constexpr int kRunProducts = 512 / kProductPairs;

  static void run(Context& ctx, const WeightGradJob<T>& job) {
    launch<weight_grad_direct_kernel<DirectWeightGrad>>(ctx, {dim3(ceil_div(job.slice_count * job.blocks(), 4)), 128},
                                                        job);
  }

  template <int Units>
  struct Operand {
    Pack<T, 4> rows[kMine][Units];

    JS_DEVICE void fetch(int i, const T* features, int channels, int row, int first) {
      JS_UNROLL
      for (int u = 0; u < Units; ++u) {
        rows[i][u] = {};
        if (row >= 0 && first + 32 * u < channels)
          rows[i][u] = load<4>(features + int64_t(row) * channels + first + 32 * u);
      }
    }

    // The word of channel 4g + e of unit u, in the lower or upper half of the inner dimension.
    JS_DEVICE Word word(int half, int u, int e) const {
      Pack<T, M::kPerWord> values;
      JS_UNROLL
      for (int i = 0; i < M::kPerWord; ++i) values.at[i] = rows[half * M::kPerWord + i][u].at[e];
      Word result;
      memcpy(&result, &values, sizeof(result));
      return M::prepare(result);
    }
  };

  static JS_DEVICE void sum(const WeightGradJob<T>& job, int index, int block) {
    constexpr int kStepProducts = kStepPairs / kProductPairs;
    const Slice slice = job.slices[index];
    if (!slice.pairs) return;
    const int g = lane_id() / 4, t = lane_id() % 4, products = slice.steps() * kStepProducts;
    const int input = block / job.output_blocks * kInputs, output = block % job.output_blocks * kOutputs;
    Pair pairs[kMine];
    Operand<In> x;
    Operand<Out> dy;
    const auto fetch_pairs = [&](int product) {
      JS_UNROLL
      for (int i = 0; i < kMine; ++i) {
        const int64_t at = slice.pair(product / kStepProducts) + product % kStepProducts * kProductPairs + 4 * i + t;
        pairs[i] = at < slice.pairs ? job.lists.at(slice.tap, at) : Pair{-1, -1};
      }
    };
    const auto fetch_rows = [&] {
      JS_UNROLL
      for (int i = 0; i < kMine; ++i) {
        x.fetch(i, job.x, job.inputs, pairs[i].source, input + 4 * g);
        dy.fetch(i, job.dy, job.outputs, pairs[i].target, output + 4 * g);
      }
    };

    typename M::Acc sums[2 * In][4 * Out][4] = {};
    fetch_pairs(0);
    fetch_rows();
    fetch_pairs(1);
    for (int product = 0; product < products; ++product) {
      Word a[2 * In][4], b[4 * Out][2];
      JS_UNROLL
      for (int i = 0; i < 8 * In; ++i) a[i / 4][i % 4] = x.word(i % 4 / 2, i / 8, i / 4 % 2 * 2 + i % 2);
      JS_UNROLL
      for (int i = 0; i < 8 * Out; ++i) b[i / 2][i % 2] = dy.word(i % 2, i / 8, i / 2 % 4);
      fetch_rows();
      fetch_pairs(product + 2);
      M::run(sums, a, b);
      if constexpr (kInRuns) {
        if ((product + 1) % kRunProducts || product + 1 == products) continue;
        job.store_permuted(sums, index, input, output, product >= kRunProducts);
        memset(sums, 0, sizeof(sums));
      }
    }

    job.store_permuted(sums, index, input, output, kInRuns && products > kRunProducts);
  }
};

}  // namespace jsparse
