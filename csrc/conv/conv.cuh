// Convolution on the GPU: an output-stationary implicit GEMM over tiles. This file prepares the operands.
#pragma once

#include "conv/choose_conv.cuh"
#include "conv/pack.cuh"

namespace jsparse {

template <class T>
ConvOperands<T> make_conv_operands(Context& ctx, const Tiles& tiles, Features<T> x, const Weights& weights,
                                   char* packed) {
  const PackedLayout layout = packed_layout<T>(weights);
  ConvOperands<T> job{tiles};
  job.tiles.sources = aligned_rows(ctx, tiles.sources, int64_t(tiles.count()) * tiles.taps, kTileRows);
  job.inputs = padded_channels<T>(weights.inputs);
  job.outputs = padded_channels<T>(weights.outputs);
  job.claims = layout.counter(packed);
  job.groups = layout.groups, job.columns = layout.columns;
  job.weights = reinterpret_cast<const uint4*>(packed + layout.affine_bytes);
  const bool in_chunks = job.inputs == weights.inputs && x.split % kPerChunk<T> == 0;
  if (!(in_chunks && is_aligned(x.first) && is_aligned(x.rest))) x = x.joined(ctx, weights.inputs);
  job.x = x.rest ? x.first : aligned_rows(ctx, x.first, x.rows, weights.inputs);
  job.rest = x.rest, job.split = x.rest ? x.split : job.inputs;
  return job;
}

// Without `packed` it packs the weights now, so that no copy can outlive a change to them.
template <class M, class T, bool Gelu = false>
ConvJob<T, Gelu> make_conv_job(Context& ctx, const Tiles& tiles, Features<T> x, const Weights& weights,
                               const Epilogue<T>& epilogue, T* y, char* packed = nullptr) {
  if (!packed) packed = pack_weights<M>(ctx, weights, epilogue);
  ConvJob<T, Gelu> job{make_conv_operands(ctx, tiles, x, weights, packed)};
  job.affine = epilogue.is_affine() ? reinterpret_cast<const Wide<T>*>(packed) : nullptr;
  job.residual = aligned_rows(ctx, epilogue.residual, tiles.rows, weights.outputs);
  job.y = job.outputs == weights.outputs ? y : ctx.scratch<T>(tiles.rows * job.outputs);
  job.slope = epilogue.slope;
  return job;
}

// See conv/conv.h. `Exact` rules out TF32.
template <bool Exact, bool Gelu = false, class T>
void conv(Context& ctx, const Tiles& tiles, const Features<T>& x, const Weights& weights, const Epilogue<T>& epilogue,
          T* y, char* packed = nullptr) {
  if (!tiles.rows) return;
  const auto job = make_conv_job<Mma<T, Exact>, T, Gelu>(ctx, tiles, x, weights, epilogue, y, packed);
  choose_conv<Mma<T, Exact>>(ctx, job);
  if (job.y != y) copy_columns<T>(ctx, job.y, job.outputs, y, weights.outputs, tiles.rows, weights.outputs);
}

}  // namespace jsparse
