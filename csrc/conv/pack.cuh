// Writes the form of conv/packed.h, for one layer or for several in one launch.
#pragma once

#include "conv/conv.h"
#include "conv/packed.h"
#include "conv/rows.cuh"
#include "core/mma.cuh"

namespace jsparse {

template <class M>
struct PackJob {
  using T = typename M::T;
  using A = Wide<T>;
  Weights weights;
  ChannelAffine affine;
  PackedLayout layout;
  char* packed;

  // Converts chunk `i` of a tap to T, counted before the permutation and the swizzle so that neighbouring threads read
  // neighbouring values. The first tap's threads also work out the scales and shifts.
  JS_DEVICE void pack(int tap, uint32_t i) const {
    constexpr int V = kPerChunk<T>, kRun = kPerThread<T>;
    const uint32_t columns = layout.columns, output = i / 4 % columns, group = i / 4 / columns;
    const int input = (group * 4 + i % 4) * V, within = output % (4 * kRun);
    const int column = output - within + within % kRun / 2 * 8 + within / kRun * 2 + within % 2;
    const int64_t first = weights.index(tap, input, output), step = weights.input_step();
    const int count = output < weights.outputs ? weights.inputs - input : 0;
    A values[V] = {};
    const auto read = [&](Dtype dtype) {
      const Param typed{weights.values.data, dtype};
      JS_UNROLL
      for (int e = 0; e < V; ++e)
        if (const int64_t at = first + e * step; e < count)
          values[e] = M::kInteger ? static_cast<const int8_t*>(typed.data)[at] : typed.get<A>(at);
    };
    // With the type a constant, the loads go out together.
    weights.values.dtype == Dtype::kFloat32 ? read(Dtype::kFloat32) : read(weights.values.dtype);
    Pack<T, V> chunk;
    JS_UNROLL
    for (int e = 0; e < V; ++e) chunk.at[e] = T(M::kTf32 ? A(__uint_as_float(round_to_tf32(values[e]))) : values[e]);
    const int64_t place =
        tap * layout.chunks_per_tap() + (group * columns + column) * 4 + layout.swizzled(column, i % 4);
    store<V>(reinterpret_cast<T*>(packed + layout.affine_bytes) + place * V, chunk);
    if (tap == 0 && i == 0) *layout.counter(packed) = 0;
    A* scales = reinterpret_cast<A*>(packed);
    if (tap == 0 && i < columns && affine.is_affine())
      affine.of_channel(lesser<int>(i, weights.outputs - 1), scales[i], scales[columns + i]);
  }
};

template <class T>
PackedLayout packed_layout(const Weights& weights) {
  return {weights.taps, weights.inputs, weights.outputs, sizeof(T)};
}

template <class M>
PackJob<M> pack_job(const Weights& weights, const ChannelAffine& affine, char* packed) {
  return {weights, affine, packed_layout<typename M::T>(weights), packed};
}

// Into scratch memory.
template <class M>
char* pack_weights(Context& ctx, const Weights& weights, const ChannelAffine& affine) {
  const PackJob<M> job = pack_job<M>(weights, affine, ctx.scratch<char>(packed_layout<typename M::T>(weights).bytes()));
  for_each(ctx, job.weights.taps, job.layout.chunks_per_tap(), JS_LAMBDA(int tap, int64_t i) { job.pack(tap, i); });
  return job.packed;
}

constexpr int kLayersPerLaunch = 20;  // as many as fit the 4 KiB of a kernel's parameters

template <class M>
void pack_weights(Context& ctx, const Array<PackJob<M>, kLayersPerLaunch>& jobs, int count) {
  Ragged chunks{count};
  for (int layer = 0; layer < count; ++layer) chunks.size[layer] = jobs[layer].layout.chunks();
  for_each(
      ctx, chunks, JS_LAMBDA(int layer, int64_t i) {
        const PackJob<M>& job = jobs[layer];
        const int tap = divide(i, job.layout.chunks_per_tap());
        job.pack(tap, i - tap * job.layout.chunks_per_tap());
      });
}

// job_of(layer) gives the PackJob of each.
template <class M, class F>
void pack_layers(Context& ctx, int layers, F job_of) {
  for (int first = 0; first < layers; first += kLayersPerLaunch) {
    const int count = lesser(kLayersPerLaunch, layers - first);
    Array<PackJob<M>, kLayersPerLaunch> jobs{};
    for (int i = 0; i < count; ++i) jobs[i] = job_of(first + i);
    pack_weights(ctx, jobs, count);
  }
}

}  // namespace jsparse
