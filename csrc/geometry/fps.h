// Farthest point sampling, with the same result on every device.
//
// Each item's points are cut into buckets along their order in space. A bucket knows its box and its farthest point,
// so a new sample updates only the few buckets that it is nearer to than that.
#pragma once

#ifdef __CUDACC__
#include "geometry/fps.cuh"
#else
#include "geometry/fps_cpu.h"
#endif

namespace jsparse {

template <class T>
Sampling<T> start_sampling(Context& ctx, Cloud<T> cloud, const int* firsts, const int* offsets, int* samples) {
  const int dims = greater(cloud.dims, 3);
  const CloudOrder sorted = order_in_space(ctx, cloud);
  T *axes = ctx.scratch<T>(dims * cloud.rows), *nearest = ctx.scratch<T>(cloud.rows);
  for_each(
      ctx, cloud.rows, JS_LAMBDA(int64_t i) {
        const int row = sorted.order[i];
        const bool finite = cloud.finite(row);
        for (int c = 0; c < dims; ++c) axes[c * cloud.rows + i] = finite ? cloud.at(row, c) : T(NAN);
        nearest[i] = finite ? T(INFINITY) : T(kUnusable);
      });
  return {cloud, sorted, axes, nearest, firsts, offsets, samples};
}

// Item b fills samples[offsets[b] .. offsets[b + 1]), which is no more than it has rows, and starts from its row
// firsts[b] if that is finite. Ties go to the lower row, no row repeats, and rows that aren't finite come last.
template <class T>
void fps(Context& ctx, const Cloud<T>& cloud, const int* firsts, const int* offsets, int* samples) {
  if (cloud.rows) sample_items(ctx, start_sampling(ctx, cloud, firsts, offsets, samples));
}

}  // namespace jsparse
