// The passes of core/spans.h on the GPU. A block is one chunk: threads along x take channels, and along y rows.
#pragma once

#include "core/numbers.h"

namespace jsparse {

template <class T, class F>
void with_packs(int channels, std::initializer_list<const void*> arrays, F f) {
  constexpr int V = 16 / sizeof(T);
  if (channels % V == 0 && std::all_of(arrays.begin(), arrays.end(), [](const void* at) { return is_aligned(at); }))
    return f(std::integral_constant<int, V>{});
  f(std::integral_constant<int, 1>{});
}

template <int V, class F>
__global__ void for_each_pack_kernel(int64_t n, uint32_t packs, const __grid_constant__ F f) {
  sync_dependent_launch();
  const int64_t i = thread_index(), row = divide(i, packs);
  if (i < n) f(row, int(i - row * packs) * V);
}

template <int V, class F>
void for_each_pack(Context& ctx, int64_t rows, int channels, F f) {
  const uint32_t packs = channels / V;
  launch<for_each_pack_kernel<V, F>>(ctx, {dim3(ceil_div(rows * packs, kThreads)), kThreads}, rows * packs, packs, f);
}

// The workers on one row: blockDim.x neighbouring lanes, a power of two. core/spans_cpu.h describes the two methods.
template <int V>
struct Team {
  int channels;

  template <class F>
  JS_DEVICE void each(F f) const {
    for (int c = threadIdx.x * V; c < channels; c += blockDim.x * V) f(c);
  }

  template <class A, class F>
  JS_DEVICE A sum(F f) const {
    A sums[V] = {};
    each([&](int c) { f(c, sums); });
    JS_UNROLL
    for (int e = 1; e < V; ++e) sums[0] += sums[e];
    for (int step = blockDim.x / 2; step; step /= 2) sums[0] += __shfl_xor_sync(kAllLanes, sums[0], step);
    return sums[0];
  }
};

// Teams past the last row get no channels, but take part in the warp's shuffles.
template <int V, class F>
__global__ void for_each_row_kernel(int64_t rows, int channels, const __grid_constant__ F f) {
  sync_dependent_launch();
  const int64_t row = int64_t(blockIdx.x) * blockDim.y + threadIdx.y;
  f(lesser(row, rows - 1), Team<V>{row < rows ? channels : 0});
}

template <int V, class F>
void for_each_row(Context& ctx, int64_t rows, int channels, F f) {
  const int lanes = lesser(32, 1 << bit_width(channels / V - 1)), teams = kThreads / lanes;
  launch<for_each_row_kernel<V, F>>(ctx, {dim3(ceil_div(rows, teams)), dim3(lanes, teams)}, rows, channels, f);
}

struct SpanGrid {
  static constexpr int kLeastRun = 8;  // rows that make a thread worth its start

  Launch launch;
  Chunks chunks;

  // Uses about `per_multiprocessor` blocks on each, as far as the bounds on a thread's rows allow.
  SpanGrid(const Items& items, int packs, int per_multiprocessor) {
    const int columns = ceil_div(packs, 32), x = ceil_div(packs, columns), y = kThreads / x;
    const int64_t count = greater(items.count, 1), blocks = per_multiprocessor * multiprocessors() / columns;
    // Items of their own rows take one slot each beyond what those fill. Otherwise each item has all the rows.
    const int64_t most = greater<int64_t>(1, items.starts ? blocks - count : blocks / count);
    const int64_t worthwhile = items.rows / (items.starts ? 1 : count) / (kLeastRun * y);
    const int64_t length = ceil_div(items.rows, std::clamp<int64_t>(worthwhile, 1, most));
    chunks = {items, int(std::clamp<int64_t>(length, 1, kLongestRun * y))};
    launch = {dim3(items.count ? chunks.slots() : 0, columns), dim3(x, y)};
  }
};

template <int V, class F>
__global__ void __launch_bounds__(kThreads, 2)
    for_each_span_kernel(Chunks chunks, int channels, const __grid_constant__ F f) {
  sync_dependent_launch();
  const int c = (blockIdx.y * blockDim.x + threadIdx.x) * V;
  const Chunks::Place place = chunks.in_slot(blockIdx.x);
  if (c < channels && place.chunk >= 0) f(Span(chunks, place, threadIdx.y, blockDim.y), c);
}

template <int V, class F>
void for_each_span(Context& ctx, Items items, int channels, F f) {
  const SpanGrid shape(items, channels / V, 12);
  launch<for_each_span_kernel<V, F>>(ctx, shape.launch, shape.chunks, channels, f);
}

template <int V, class S, class F>
__global__ void __launch_bounds__(kThreads, 2) reduce_spans_kernel(Partials<S> partials, const __grid_constant__ F f) {
  constexpr int kPitch = kThreads + 1;  // the states lie as [V][kPitch], which spreads both passes over the banks
  __shared__ __align__(16) char memory[sizeof(S) * V * kPitch];
  S* shared = reinterpret_cast<S*>(memory);
  sync_dependent_launch();
  const int width = blockDim.x * V, first = blockIdx.y * width, thread = threadIdx.y * blockDim.x + threadIdx.x;
  const Chunks::Place place = partials.chunks.in_slot(blockIdx.x);
  if (place.chunk < 0) return;
  const Span span(partials.chunks, place, threadIdx.y, blockDim.y);
  Array<S, V> states{};
  if (first + threadIdx.x * V < partials.channels) f(span, first + threadIdx.x * V, states);
  JS_UNROLL
  for (int e = 0; e < V; ++e) shared[e * kPitch + thread] = states[e];
  __syncthreads();
  for (int c = thread; c < lesser(width, partials.channels - first); c += blockDim.x * blockDim.y) {
    const S* column = shared + c % V * kPitch + c / V;
    S state = *column;
#pragma unroll 8
    for (int y = 1; y < blockDim.y; ++y) state.merge(column[y * blockDim.x]);
    partials.at(place.item, first + c, place.chunk) = state;
  }
}

template <int V, class S, int PerMultiprocessor = 2, class F>
Partials<S> reduce_spans(Context& ctx, Items items, int channels, F f) {
  const SpanGrid shape(items, channels / V, PerMultiprocessor);
  const Partials<S> partials{ctx.scratch<S>(shape.chunks.slots() * channels), channels, shape.chunks};
  launch<reduce_spans_kernel<V, S, F>>(ctx, shape.launch, partials, f);
  return partials;
}

// One warp per result.
template <class S, class Lists, class Term, class Finish>
__global__ void fold_kernel(int64_t n, const __grid_constant__ Lists lists, const __grid_constant__ Term term,
                            const __grid_constant__ Finish finish) {
  sync_dependent_launch();
  const int64_t i = thread_index() / 32;
  if (i >= n) return;
  S state{};
  const auto list = lists(i);
  // A batch's loads go out together. For small states, one covers the chunks of reduce_spans on the largest cards.
  constexpr int kBatch = sizeof(S) <= 16 ? 9 : 2;
  int64_t first = lane_id();
#pragma unroll 1
  for (; first + 32 < list.count; first += 32 * kBatch) {
    S terms[kBatch];
    JS_UNROLL
    for (int j = 0; j < kBatch; ++j) terms[j] = term(list, lesser(first + 32 * j, list.count - 1));
    JS_UNROLL
    for (int j = 0; j < kBatch; ++j)
      if (first + 32 * j < list.count) state.merge(terms[j]);
  }
  if (first < list.count) state.merge(term(list, first));
  for (int step = 16; step; step /= 2) {
    uint32_t words[sizeof(S) / 4];
    memcpy(words, &state, sizeof(S));
    for (uint32_t& word : words) word = __shfl_down_sync(kAllLanes, word, step);
    S other;
    memcpy(&other, words, sizeof(S));
    state.merge(other);
  }
  if (lane_id() == 0) finish(list, state);
}

template <class S, class Lists, class Term, class Finish>
void fold(Context& ctx, int64_t n, Lists lists, Term term, Finish finish) {
  launch<fold_kernel<S, Lists, Term, Finish>>(ctx, {dim3(ceil_div(n, 2)), 64}, n, lists, term, finish);
}

}  // namespace jsparse
