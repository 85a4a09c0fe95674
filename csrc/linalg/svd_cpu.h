// The SVD of linalg/svd.h: a vector lane per 3 x 3 matrix, and a thread per matrix of any other size.
#pragma once

#include "core/microkernel_cpu.h"
#include "core/parallel.h"
#include "core/workspace_cpu.h"
#include "linalg/jacobi.h"
#include "linalg/svd3.h"

namespace jsparse {

template <class T>
struct VectorOf {
  typedef T Type __attribute__((vector_size(kVectorBytes)));
};

template <class T>
void svd3_lanes(const T* a, const Factors<T>& out, int64_t first) {
  using V = typename VectorOf<T>::Type;
  const int count = lesser<int64_t>(kLanes<T>, out.count - first);
  V entries[9] = {}, undo = {};
  for (int lane = 0; lane < count; ++lane) {
    T scaled[9];
    undo[lane] = prescale3(a + 9 * (first + lane), scaled);
    for (int e = 0; e < 9; ++e) entries[e][lane] = scaled[e];
  }
  const Svd3<T, V> result(entries, undo);
  for (int lane = 0; lane < count; ++lane) {
    const int64_t i = first + lane;
    for (int e = 0; e < 9; ++e) out.u[9 * i + e] = result.u[e][lane], out.v[9 * i + e] = result.v[e][lane];
    for (int e = 0; e < 3; ++e) out.s[3 * i + e] = result.s[e][lane];
  }
}

template <class T>
void svd3(Context&, const T* a, const Factors<T>& out) {
  run_tasks(ceil_div(out.count, kGrain), [&](int64_t task) {
    for (int64_t i = task * kGrain; i < lesser(out.count, (task + 1) * kGrain); i += kLanes<T>) svd3_lanes(a, out, i);
  });
}

struct OneThread {
  using Sum = double;
  static constexpr int size = 1, groups = 1, lanes = 1, rank = 0, group = 0, lane = 0;

  Sum sum(Sum value) const { return value; }
  uint32_t max(uint32_t value) const { return value; }
  void sync() const {}
};

template <class T>
void svd_any(Context& ctx, const T* a, const Factors<T>& out) {
  const JacobiLayout<T> layout(out.rows, out.columns, 1);
  const int64_t step = ceil_div(kGrain, layout.size());
  const bool per_task = out.count < omp_get_max_threads();  // then room for each matrix is less than for each thread
  const PerThread<T> room(ctx, per_task ? 0 : layout.size());
  T* const few = per_task ? ctx.scratch<T>(out.count * layout.size()) : nullptr;
  run_tasks(ceil_div(out.count, step), [&](int64_t task) {
    const JacobiSvd<T, OneThread> solver({}, layout, per_task ? few + task * layout.size() : room.mine());
    for (int64_t i = task * step; i < lesser(out.count, (task + 1) * step); ++i) solver.run(a, out, i);
  });
}

}  // namespace jsparse
