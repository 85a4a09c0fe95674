// The passes of common/sweep.h on the GPU. A block is one chunk: threads along x take channels, and along y rows.
#pragma once

#include "common/columns.h"

namespace jsparse {

template <class T, class F>
void with_packs(int channels, std::initializer_list<const T*> arrays, F f) {
  constexpr int V = 16 / sizeof(T);
  if (channels % V == 0 && std::all_of(arrays.begin(), arrays.end(), [](const T* array) { return is_aligned(array); }))
    return f(std::integral_constant<int, V>{});
  f(std::integral_constant<int, 1>{});
}

struct SweepShape {
  Launch launch;
  int chunks;

  // Uses about `per_multiprocessor` blocks on each, as long as every thread gets a few rows.
  SweepShape(const Items& items, int packs, int per_multiprocessor) {
    const int columns = ceil_div(packs, 32), x = ceil_div(packs, columns), y = kThreads / x;
    const int64_t count = greater(items.count, 1);
    const int64_t most = greater<int64_t>(1, per_multiprocessor * multiprocessors() / (count * columns));
    chunks = std::clamp<int64_t>(items.rows / count / (8 * y), 1, most);
    launch = {dim3(items.count * chunks, columns), dim3(x, y)};
  }
};

template <int V, class F>
__global__ void __launch_bounds__(kThreads, 2)
    sweep_kernel(Items items, int channels, int chunks, const __grid_constant__ F f) {
  await_inputs();
  const int c = (blockIdx.y * blockDim.x + threadIdx.x) * V;
  if (c < channels) f(Span(items, chunks, blockIdx.x, threadIdx.y, blockDim.y), c);
}

template <int V, class F>
void sweep(Context& ctx, Items items, int channels, F f) {
  const SweepShape shape(items, channels / V, 12);
  launch<sweep_kernel<V, F>>(ctx, shape.launch, items, channels, shape.chunks, f);
}

template <int V, class S, class F>
__global__ void __launch_bounds__(kThreads, 2)
    sweep_reduce_kernel(Items items, Partials<S> partials, const __grid_constant__ F f) {
  __shared__ __align__(16) char memory[sizeof(S) * V * kThreads];
  S* shared = reinterpret_cast<S*>(memory);
  await_inputs();
  const int width = blockDim.x * V, first = blockIdx.y * width, thread = threadIdx.y * blockDim.x + threadIdx.x;
  const Span span(items, partials.chunks, blockIdx.x, threadIdx.y, blockDim.y);
  Array<S, V> states{};
  if (first + threadIdx.x * V < partials.channels) f(span, first + threadIdx.x * V, states);
  JS_UNROLL
  for (int e = 0; e < V; ++e) shared[thread * V + e] = states[e];
  __syncthreads();
  for (int c = thread; c < lesser(width, partials.channels - first); c += blockDim.x * blockDim.y) {
    S state = shared[c];
    for (int y = 1; y < blockDim.y; ++y) state.merge(shared[y * width + c]);
    partials.at(span.item, first + c, blockIdx.x % partials.chunks) = state;
  }
}

template <int V, class S, class F>
Partials<S> sweep_reduce(Context& ctx, Items items, int channels, F f) {
  const SweepShape shape(items, channels / V, 2);
  const Partials<S> partials{ctx.scratch<S>(int64_t(items.count) * shape.chunks * channels), channels, shape.chunks};
  launch<sweep_reduce_kernel<V, S, F>>(ctx, shape.launch, items, partials, f);
  return partials;
}

// One warp per result.
template <class S, class Term, class Finish>
__global__ void fold_kernel(int64_t n, int64_t terms, const __grid_constant__ Term term,
                            const __grid_constant__ Finish finish) {
  await_inputs();
  const int64_t i = thread_index() / 32;
  if (i >= n) return;
  S state{};
#pragma unroll 4
  for (int64_t j = lane_id(); j < terms; j += 32) state.merge(term(i, j));
  for (int step = 16; step; step /= 2) {
    uint32_t words[sizeof(S) / 4];
    memcpy(words, &state, sizeof(S));
    for (uint32_t& word : words) word = __shfl_down_sync(kAllLanes, word, step);
    S other;
    memcpy(&other, words, sizeof(S));
    state.merge(other);
  }
  if (lane_id() == 0) finish(i, state);
}

template <class S, class Term, class Finish>
void fold(Context& ctx, int64_t n, int64_t terms, Term term, Finish finish) {
  launch<fold_kernel<S, Term, Finish>>(ctx, {dim3(ceil_div(n, 2)), 64}, n, terms, term, finish);
}

}  // namespace jsparse
