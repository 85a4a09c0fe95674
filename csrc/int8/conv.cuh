// 8-bit convolution on the GPU: the kernels of conv/conv.cuh, with sums in int32 and the epilogue of int8/rescale.h.
#pragma once

#include "conv/conv.cuh"
#include "int8/rescale.h"

namespace jsparse {

using Int8Mma = Mma<int8_t, false>;

template <bool OnlyCodes>
struct Int8ConvJob : ConvOperands<int8_t> {
  Rescale epilogue;

  JS_DEVICE bool has_residual() const { return epilogue.residual.data; }

  template <int N>
  JS_DEVICE void prefetch_residual(int row) const {
    if (OnlyCodes) prefetch_columns<N>(static_cast<const int8_t*>(epilogue.residual.data), row);
  }

  // As ConvJob::store_rows.
  template <bool, int Blocks>
  JS_DEVICE void store_rows(const int (&sums)[Blocks][4], const int (&rows)[2], int first_column) const {
    constexpr int V = kPerThread<int8_t>;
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
