// map_elements(ctx, n, y, f, a, b): y[i] = f(a[i], b[i]) for i < n, on widened values. Without `b`, f gets zeros.
#pragma once

#include "core/numbers.h"
#include "core/parallel.h"

namespace jsparse {

#ifdef __CUDACC__
// L2 drops these lines first, and so keeps more of the result.
template <int V, class T>
JS_DEVICE Pack<T, V> load_last(const T* from) {
  if constexpr (sizeof(Pack<T, V>) != sizeof(uint4))
    return load<V>(from);
  else
    return same_bits<Pack<T, V>>(__ldcs(reinterpret_cast<const uint4*>(from)));
}

// A map of one array starts at its end, which the kernel that made it has left in L2.
template <int V, class Y, class F, class A, class B>
void map_packs(Context& ctx, int64_t begin, int64_t end, Y* y, F f, const A* a, const B* b) {
  const int64_t packs = (end - begin) / V, last = round_up(packs, kThreads) - 1;
  const bool backward = !b || static_cast<const void*>(b) == a;
  for_each(
      ctx, backward ? last + 1 : packs, JS_LAMBDA(int64_t i) {
        const int64_t pack = backward ? (last - i) ^ (kThreads - 1) : i, at = begin + pack * V;  // blocks run forward
        if (pack >= packs) return;
        const Pack<A, V> left = load_last<V>(a + at);
        const Pack<B, V> right = b ? load_last<V>(b + at) : Pack<B, V>{};
        Pack<Y, V> result;
        JS_LANES
        for (int e = 0; e < V; ++e) result.at[e] = Y(f(left.wide(e), right.wide(e)));
        store<V>(y + at, result);
      });
}
#endif

template <class Y, class F, class A, class B = A>
void map_elements([[maybe_unused]] Context& ctx, int64_t n, Y* y, F f, const A* a, const B* b = nullptr) {
#ifdef __CUDACC__
  constexpr int V = 16 / lesser(sizeof(A), sizeof(Y));
  const int64_t whole = is_aligned(y) && is_aligned(a) && is_aligned(b) ? n / V * V : 0;
  map_packs<V>(ctx, 0, whole, y, f, a, b);
  map_packs<1>(ctx, whole, n, y, f, a, b);
#else
  constexpr int64_t kStep = 4 * kGrain;
  const auto map_task = [=](int64_t task) __attribute__((noinline)) {
    const int64_t begin = task * kStep, end = lesser(n, begin + kStep);
    const F local = f;
    if (b) {
      JS_LANES
      for (int64_t i = begin; i < end; ++i) y[i] = Y(local(Wide<A>(a[i]), Wide<B>(b[i])));
    } else {
      JS_LANES
      for (int64_t i = begin; i < end; ++i) y[i] = Y(local(Wide<A>(a[i]), Wide<B>(0)));
    }
  };
  // OpenMP makes a team even for one task, which costs more than a small one does.
  n <= kStep ? map_task(0) : run_tasks(ceil_div(n, kStep), map_task);
#endif
}

}  // namespace jsparse
