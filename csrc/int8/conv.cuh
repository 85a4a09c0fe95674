// 8-bit convolution on the GPU: the kernels of conv/conv.cuh, with sums in int32 and the epilogue of int8/rescale.h.
#pragma once

#include "conv/conv.cuh"
#include "int8/rescale.h"

namespace jsparse {

using Int8Mma = Mma<int8_t, false>;

// Four codes in a word, none below `least`. The conversion turns NaN into 0, and the packing limits codes from above.
JS_DEVICE uint32_t nearest_codes(const float (&values)[4], float least) {
  const auto code = [&](int e) {
#if __CUDA_ARCH__ >= 800
    float raised;
    asm("max.NaN.f32 %0, %1, %2;" : "=f"(raised) : "f"(values[e]), "f"(least));
    return __float2int_rn(raised);
#else
    return __float2int_rn(values[e] < least ? least : values[e]);
#endif
  };
  uint32_t word = 0;
  for (int e : {2, 0})  // each pair shifts the word up by two bytes
    asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %0;" : "+r"(word) : "r"(code(e + 1)), "r"(code(e)));
  return word;
}

template <bool OnlyCodes>
struct Int8ConvJob : ConvOperands<int8_t> {
  static constexpr int V = kPerThread<int8_t>;
  Rescale epilogue;

  JS_DEVICE bool has_residual() const { return epilogue.residual.data; }

  template <int N>
  JS_DEVICE void prefetch_residual(int row, int first_column) const {
    if (OnlyCodes) prefetch_columns<N>(static_cast<const int8_t*>(epilogue.residual.data), row, first_column);
  }

  using Factors = ColumnFactors<float, 3>;
  JS_DEVICE Factors factors(int first_column) const {
    return {OnlyCodes ? epilogue.factors + first_column : nullptr, outputs};
  }

  // As ConvJob::store_rows.
  template <int Blocks>
  JS_DEVICE void store_rows(const int (&sums)[Blocks][4], const int (&rows)[2], int first_column,
                            Factors factors) const {
    if (OnlyCodes && (epilogue.slope == 0 || epilogue.slope == 1))
      return has_residual() ? store_codes<true>(sums, rows, first_column, factors)
                            : store_codes<false>(sums, rows, first_column, factors);
    const Rescale typed = epilogue.typed<OnlyCodes>();
    JS_UNROLL
    for (int i = 0; i < 2 * (Blocks * 2 / V); ++i) {
      const int run = i / 2, c = first_column + (run * 4 + lane_id() % 4) * V, row = rows[i % 2];
      if (c >= outputs || row < 0) continue;
      float values[V];
      JS_UNROLL
      for (int e = 0; e < V; ++e) values[e] = sums[run * V / 2 + e / 2][i % 2 * 2 + e % 2];
      typed.store(row, c, values);
    }
  }

  // The same bits for the usual layer, whose epilogue would otherwise take as long as its products. Residuals are
  // fetched ahead, both rows share their factors, and a ReLU is only the lower limit of the codes.
  template <bool Residual, int Blocks>
  JS_DEVICE void store_codes(const int (&sums)[Blocks][4], const int (&rows)[2], int first_column,
                             Factors factors) const {
    using Words = Pack<uint32_t, V / 4>;
    const int first = first_column + lane_id() % 4 * V;
    const float least = epilogue.slope == 0 ? 0 : -kInt8Limit;
    const auto words_of = [&](const CodesOrFloats& array, int half, int run) {
      return reinterpret_cast<Words*>(static_cast<int8_t*>(array.data) + int64_t(rows[half]) * outputs + first) +
             4 * run;
    };
    const auto exists = [&](int half, int run) { return rows[half] >= 0 && first + run * 4 * V < outputs; };
    constexpr bool kIsCramped = JSPARSE_SM >= 90 && (Blocks == 12 || Blocks == 16);  // 96 and 128 columns would spill
    constexpr int kRuns = Blocks * 2 / V, kAhead = kIsCramped ? 0 : 2;
    Words added[kRuns + kAhead][2] = {};
    JS_UNROLL
    for (int run = -kAhead; run < kRuns; ++run) {
      JS_UNROLL
      for (int half = 0; half < 2; ++half)
        if (Residual && run + kAhead < kRuns && exists(half, run + kAhead))
          added[run + kAhead][half] = *words_of(epilogue.residual, half, run + kAhead);
      if (run < 0 || first + run * 4 * V >= outputs) continue;
      Words codes[2];
      JS_UNROLL
      for (int word = 0; word < V / 4; ++word) {
        const float* from = factors.first + (4 * run + lane_id() % 4) * V + 4 * word;
        const auto scale = load<4>(from), shift = load<4>(from + factors.pitch);
        const auto residual_scale = Residual ? load<4>(from + 2 * factors.pitch) : scale;
        JS_UNROLL
        for (int half = 0; half < 2; ++half) {
          float values[4];
          JS_UNROLL
          for (int e = 0; e < 4; ++e) {
            values[e] = fmaf(sums[run * V / 2 + 2 * word + e / 2][2 * half + e % 2], scale.at[e], shift.at[e]);
            if (Residual) values[e] = fmaf(int8_t(added[run][half].at[word] >> 8 * e), residual_scale.at[e], values[e]);
          }
          codes[half].at[word] = nearest_codes(values, least);
        }
      }
      JS_UNROLL
      for (int half = 0; half < 2; ++half)
        if (rows[half] >= 0) *words_of(epilogue.y, half, run) = codes[half];
    }
  }
};

// `OnlyCodes` needs an epilogue that has_only_codes().
template <bool OnlyCodes>
void conv_int8(Context& ctx, const Tiles& tiles, const Features<int8_t>& x, const Weights& weights,
               const Rescale& epilogue, char* packed = nullptr) {
  if (!tiles.rows) return;
  if (!packed) packed = pack_weights<Int8Mma>(ctx, weights, {});
  Int8ConvJob<OnlyCodes> job{make_conv_operands(ctx, tiles, x, weights, packed), epilogue};

  // Rows of any type are padded as bytes.
  const auto bytes = [](const CodesOrFloats& array) { return facts_of(array.dtype).bytes; };
  const int outputs = weights.outputs, padded = job.epilogue.channels = job.outputs;
  const int added = bytes(epilogue.residual), stored = bytes(epilogue.y);
  job.epilogue.factors = aligned_rows(ctx, epilogue.factors, 3, outputs, padded);
  job.epilogue.residual.data = const_cast<int8_t*>(aligned_rows(ctx, static_cast<const int8_t*>(epilogue.residual.data),
                                                                tiles.rows, outputs * added, padded * added));
  if (padded != outputs) job.epilogue.y.data = ctx.scratch<int8_t>(tiles.rows * padded * stored);
  choose_conv<Int8Mma>(ctx, job);
  if (padded != outputs)
    copy_columns(ctx, static_cast<const int8_t*>(job.epilogue.y.data), padded * stored,
                 static_cast<int8_t*>(epilogue.y.data), outputs * stored, tiles.rows, outputs * stored);
}

}  // namespace jsparse
