// The SVD of linalg/svd.h: a thread per 3 x 3 matrix, part of a warp per small matrix, and a block per large one.
#pragma once

#include "core/parallel.h"
#include "linalg/jacobi.h"
#include "linalg/svd3.h"

namespace jsparse {

constexpr int kSvdThreads = 128, kSvdBlockThreads = 512;
constexpr int kSvdSharedBytes = 47 << 10;

// Matrices pass through shared memory, so that global memory is read and written in whole lines.
template <class T>
__global__ void __launch_bounds__(kSvdThreads) svd3_kernel(const T* a, Factors<T> out) {
  __shared__ T u[9 * kSvdThreads], s[3 * kSvdThreads], v[9 * kSvdThreads];
  sync_dependent_launch();
  const int64_t first = int64_t(blockIdx.x) * kSvdThreads;
  const int count = lesser<int64_t>(kSvdThreads, out.count - first), thread = threadIdx.x;
  JS_UNROLL
  for (int e = 0; e < 9; ++e)
    if (const int i = e * kSvdThreads + thread; i < 9 * count) u[i] = a[9 * first + i];
  __syncthreads();
  if (thread < count) {
    T entries[9];
    const T undo = prescale3(u + 9 * thread, entries);
    const Svd3<T> result(entries, undo);
    JS_UNROLL
    for (int e = 0; e < 9; ++e) u[9 * thread + e] = result.u[e], v[9 * thread + e] = result.v[e];
    JS_UNROLL
    for (int e = 0; e < 3; ++e) s[3 * thread + e] = result.s[e];
  }
  __syncthreads();
  for (int i = thread; i < 9 * count; i += kSvdThreads) out.u[9 * first + i] = u[i], out.v[9 * first + i] = v[i];
  for (int i = thread; i < 3 * count; i += kSvdThreads) out.s[3 * first + i] = s[i];
}

template <class T>
void svd3(Context& ctx, const T* a, const Factors<T>& out) {
  launch<svd3_kernel<T>>(ctx, {dim3(ceil_div(out.count, kSvdThreads)), kSvdThreads}, a, out);
}

// Both are powers of two, and `lanes` is at most 32.
struct CrewShape {
  int groups, lanes;
};

// A crew for linalg/jacobi.h: a whole block, or else some neighbouring lanes of a warp.
template <class T, bool Block>
struct Crew {
  using Sum = std::conditional_t<Block, double, T>;

  int groups, lanes, size, rank, group, lane;
  unsigned crew_mask, group_mask;

  JS_DEVICE explicit Crew(CrewShape shape)
      : groups(shape.groups),
        lanes(shape.lanes),
        size(groups * lanes),
        rank(threadIdx.x % size),
        group(rank / lanes),
        lane(rank % lanes),
        crew_mask(mask_of(lesser(size, 32))),
        group_mask(mask_of(lanes)) {}

  static JS_DEVICE unsigned mask_of(int width) { return kAllLanes >> (32 - width) << (lane_id() & -width); }

  JS_DEVICE Sum sum(Sum value) const {
    for (int step = lanes / 2; step; step /= 2) value += __shfl_xor_sync(group_mask, value, step);
    return value;
  }

  JS_DEVICE uint32_t max(uint32_t value) const {
    for (int step = lesser(size, 32) / 2; step; step /= 2)
      value = greater(value, __shfl_xor_sync(crew_mask, value, step));
    if constexpr (Block) {
      __shared__ uint32_t of_warp[kSvdBlockThreads / 32];
      __syncthreads();
      if (!lane_id()) of_warp[rank / 32] = value;
      __syncthreads();
      for (int warp = 0; warp < size / 32; ++warp) value = greater(value, of_warp[warp]);
    }
    return value;
  }

  JS_DEVICE void sync() const { Block ? __syncthreads() : __syncwarp(crew_mask); }
};

// A block works in shared memory, or in its part of `work` if there is that.
template <class T, bool Block>
__global__ void __launch_bounds__(Block ? kSvdBlockThreads : kSvdThreads, Block ? 1 : 6)
    svd_kernel(const T* a, Factors<T> out, JacobiLayout<T> layout, CrewShape shape, T* work) {
  extern __shared__ __align__(16) char svd_memory[];
  sync_dependent_launch();
  const Crew<T, Block> crew(shape);
  const int crews = blockDim.x / crew.size, mine = threadIdx.x / crew.size;
  T* room = Block && work ? work + blockIdx.x * layout.size() : reinterpret_cast<T*>(svd_memory) + mine * layout.size();
  const JacobiSvd<T, Crew<T, Block>> solver(crew, layout, room);
  for (int64_t i = int64_t(blockIdx.x) * crews + mine; i < out.count; i += int64_t(gridDim.x) * crews)
    solver.run(a, out, i);
}

// The crew is at most a warp, and the matrix fits in shared memory.
template <class T>
void svd_in_warps(Context& ctx, const T* a, const Factors<T>& out, CrewShape shape) {
  const JacobiLayout<T> layout(out.rows, out.columns, shape.lanes);
  const int size = shape.groups * shape.lanes, bytes = layout.size() * sizeof(T);
  int crews = lesser(kSvdThreads / 2 / size, kSvdSharedBytes / bytes);
  if (crews * size > 32) crews -= crews % (32 / size);
  const Launch grid{dim3(lesser<int64_t>(ceil_div(out.count, crews), INT32_MAX)), dim3(crews * size), crews * bytes};
  launch<svd_kernel<T, false>>(ctx, grid, a, out, layout, shape, static_cast<T*>(nullptr));
}

// The crew is whole warps.
template <class T>
void svd_in_blocks(Context& ctx, const T* a, const Factors<T>& out, CrewShape shape) {
  const JacobiLayout<T> layout(out.rows, out.columns, shape.lanes);
  const bool fits = layout.size() * sizeof(T) <= kSvdSharedBytes;
  const int blocks = lesser<int64_t>(out.count, fits ? INT32_MAX : 4 * multiprocessors());
  const Launch grid{dim3(blocks), dim3(shape.groups * shape.lanes), fits ? int(layout.size() * sizeof(T)) : 0};
  launch<svd_kernel<T, true>>(ctx, grid, a, out, layout, shape,
                              fits ? nullptr : ctx.scratch<T>(blocks * layout.size()));
}

// The crew depends on the matrices' shape alone, so a result doesn't depend on the batch that it is in.
template <class T>
void svd_any(Context& ctx, const T* a, const Factors<T>& out) {
  const JacobiLayout<T> layout(out.rows, out.columns, 1);
  const auto power_of_two = [](int at_least) { return 1 << bit_width(greater(at_least, 1) - 1); };
  const int pairs = power_of_two(layout.n / 2), lanes = lesser(power_of_two(layout.a_packs / 4), 32);
  if (layout.n <= 32 && layout.m <= 128) return svd_in_warps(ctx, a, out, {pairs, lesser(lanes, 32 / pairs)});
  svd_in_blocks(ctx, a, out, {std::clamp(pairs, 32 / lanes, kSvdBlockThreads / lanes), lanes});
}

}  // namespace jsparse
