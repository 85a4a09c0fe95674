// The building blocks of core/parallel.h, on OpenMP threads.
#pragma once

#include <exception>
#include <vector>

#include "core/base.h"
#include "core/passing_cpu.h"

namespace jsparse {

constexpr int64_t kGrain = 4096;  // elements in one task

// f(task) for task < tasks. Idle threads take the next task.
template <class F>
void run_tasks(int64_t tasks, F f) {
#pragma omp parallel for schedule(dynamic) if (tasks > 1)
  for (int64_t task = 0; task < tasks; ++task) f(task);
}

// For tasks that allocate: an exception that left a thread would end the process.
template <class F>
void run_failing_tasks(int64_t tasks, F f) {
  std::exception_ptr failure;
  run_tasks(tasks, [&](int64_t task) {
    try {
      f(task);
    } catch (...) {
#pragma omp critical
      failure = std::current_exception();
    }
  });
  if (failure) std::rethrow_exception(failure);
}

template <class F>
void for_each(Context&, int lists, int64_t n, F f) {
  const int64_t step = greater<int64_t>(256, kGrain / greater(lists, 1));
  run_tasks(ceil_div(n, step), [&](int64_t task) {
    const F local = f;
    const int64_t end = lesser(n, (task + 1) * step);
    for (int list = 0; list < lists; ++list)
      for (int64_t i = task * step; i < end; ++i) local(list, i);
  });
}

template <class F>
void for_each(Context& ctx, int64_t n, F f) {
  for_each(ctx, 1, n, [=](int, int64_t i) { f(i); });
}

template <class F>
void for_each(Context& ctx, const Ragged& ragged, F f) {
  for (int list = 0; list < ragged.lists; ++list)
    for_each(ctx, ragged.size[list], [&f, list](int64_t i) { f(list, i); });
}

template <class T>
void fill_bytes(Context&, T* to, int byte, int64_t n) {
  constexpr int64_t kStep = 64 * kGrain;
  run_tasks(ceil_div(n, kStep), [=](int64_t task) {
    std::memset(static_cast<void*>(to + task * kStep), byte, lesser(kStep, n - task * kStep) * sizeof(T));
  });
}

template <int W, class F>
void max_over(Context&, int64_t n, uint32_t* result, F f) {
  std::fill_n(result, W, 0u);
  run_tasks(ceil_div(n, kGrain), [&](int64_t task) {
    Array<uint32_t, W> best{};
    for (int64_t i = task * kGrain; i < lesser(n, (task + 1) * kGrain); ++i) f(i, best);
#pragma omp critical
    for (int w = 0; w < W; ++w) result[w] = greater(result[w], best[w]);
  });
}

// visit_part(list, begin, end, number of earlier kept entries) for parts of each list.
template <class Keep, class VisitPart>
void compact_parts(int lists, int64_t n, int* counts, Keep keep, VisitPart visit_part) {
  constexpr int64_t kStep = 8 * kGrain;
  const int64_t parts = ceil_div(n, kStep);
  std::vector<int> before(lists * parts);
  run_tasks(lists * parts, [&](int64_t task) {
    const int list = task / parts;
    const int64_t begin = task % parts * kStep, end = lesser(n, begin + kStep);
    int count = 0;
    for (int64_t i = begin; i < end; ++i) count += keep(list, i);
    before[task] = count;
  });
  for (int list = 0; list < lists; ++list) {
    counts[list] = 0;
    for (int64_t task = list * parts; task < (list + 1) * parts; ++task) {
      counts[list] += before[task];
      before[task] = counts[list] - before[task];
    }
  }
  run_tasks(lists * parts, [&](int64_t task) {
    const int64_t begin = task % parts * kStep;
    visit_part(task / parts, begin, lesser(n, begin + kStep), before[task]);
  });
}

template <class Keep, class Visit>
void compact(Context&, int lists, int64_t n, int* counts, Keep keep, Visit visit) {
  compact_parts(lists, n, counts, keep, [&](int list, int64_t begin, int64_t end, int rank) {
    for (int64_t i = begin; i < end; ++i) {
      const auto kept = keep(list, i);
      visit(list, i, kept, rank);
      rank += kept;
    }
  });
}

template <class Keep, class Visit>
void compact_kept(Context&, int lists, int64_t n, int* counts, Keep keep, Visit visit) {
  compact_parts(lists, n, counts, keep, [&](int list, int64_t begin, int64_t end, int rank) {
    const Keep keeps = keep;
    const Visit visits = visit;
    for_each_passing(
        end - begin, [&](int i) { return keeps(list, begin + i); }, [&](int i) { visits(list, begin + i, rank++); });
  });
}

// Returns what was there.
JS_INLINE uint32_t compare_exchange(uint32_t* at, uint32_t expected, uint32_t value) {
  __atomic_compare_exchange_n(at, &expected, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  return expected;
}

JS_INLINE void atomic_min(uint32_t* at, uint32_t value) {
  uint32_t seen = __atomic_load_n(at, __ATOMIC_RELAXED);
  while (value < seen && !__atomic_compare_exchange_n(at, &seen, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
  }
}

JS_INLINE void atomic_or(uint32_t* at, uint32_t bits) {
  if (bits & ~__atomic_load_n(at, __ATOMIC_RELAXED)) __atomic_fetch_or(at, bits, __ATOMIC_RELAXED);
}

JS_INLINE int count_ones(uint32_t word) { return __builtin_popcount(word); }

JS_INLINE void atomic_add(int* at, int value) { __atomic_fetch_add(at, value, __ATOMIC_RELAXED); }

}  // namespace jsparse
