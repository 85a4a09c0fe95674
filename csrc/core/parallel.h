// The parallel building blocks of the device that this file is compiled for. Operations are written once
// over them. None gives a result that depends on the scheduling of threads.
//
//   for_each(ctx, n, f)                f(i) for i < n
//   for_each(ctx, lists, n, f)         f(list, i) for list < lists <= 65535 and i < n
//   for_each(ctx, ragged, f)           f(list, i) for i < ragged.size[list]
//   fill_bytes(ctx, to, byte, n)       sets every byte of n elements
//   max_over<W>(ctx, n, result, f)     f(i, best) raises W unsigned maxima, which start at zero
//   compact(ctx, lists, n, counts, keep, visit)
//                                      visit(list, i, kept, number of earlier kept entries of the list)
//                                      If `keep` gives an int, that is how many entries i stands for.
//   compact_kept(the same)             visit(list, i, number of earlier kept entries), for the kept ones
//   compare_exchange, atomic_min, atomic_or, count_ones      on uint32
#pragma once

#include "core/base.h"

namespace jsparse {

// The lengths of a few arrays that one launch covers.
struct Ragged {
  static constexpr int kMaxLists = 48;
  int lists = 0;
  int64_t size[kMaxLists];
};

}  // namespace jsparse

#ifdef __CUDACC__
#include "core/parallel.cuh"
#else
#include "core/parallel_cpu.h"
#endif
