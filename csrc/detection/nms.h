// Greedy non-maximum suppression by the overlap from above.
//
// suppress(ctx, candidates, n, threshold, kept) takes candidates in the order of their rank. `kept` says which take
// part, and is cleared for each one that an earlier kept one suppresses.
#pragma once

#include "core/sort.h"
#ifdef __CUDACC__
#include "detection/nms.cuh"
#else
#include "detection/nms_cpu.h"
#endif

namespace jsparse {

constexpr int kMostCandidates = 1 << 16;  // a GPU takes a bit for each pair, which is 512 MiB at this

// Lists the rows that are kept, by falling score and with ties by row, and their `count`. `rows` has room for n.
// The data of `labels` and `items` may be null.
inline void nms(Context& ctx, AnyNumbers boxes, AnyNumbers scores, AnyNumbers labels, AnyNumbers items, int n,
                double threshold, int* rows, int* count) {
  if (!n) return fill_bytes(ctx, count, 0, 1);
  int* order = ctx.scratch<int>(n);
  const bool narrow = scores.dtype == Dtype::kFloat32;  // its keys take half the passes to sort
  sort_rows(
      ctx, n, narrow ? 32 : 64,
      JS_LAMBDA(int64_t row)->uint64_t {
        return narrow ? uint64_t(~ordered_bits(float(scores[row]))) : ~ordered_bits(scores[row]);
      },
      nullptr, order);
  Candidate* candidates = ctx.scratch<Candidate>(n);
  bool* kept = ctx.scratch<bool>(n);
  for_each(
      ctx, n, JS_LAMBDA(int64_t rank) {
        const int64_t row = order[rank];
        candidates[rank] = {UprightBox::of(boxes + row * kBoxColumns), labels.data ? labels[row] : 0,
                            items.data ? items[row] : 0};
        kept[rank] = true;
      });
  suppress(ctx, candidates, n, threshold, kept);
  compact_kept(
      ctx, 1, n, count, JS_LAMBDA(int, int64_t rank) { return kept[rank]; },
      JS_LAMBDA(int, int64_t rank, int place) { rows[place] = order[rank]; });
}

}  // namespace jsparse
