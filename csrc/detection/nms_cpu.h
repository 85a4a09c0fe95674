// See detection/nms.h. Only the boxes that are kept are compared with later ones.
#pragma once

#include "core/parallel.h"
#include "detection/candidate.h"

namespace jsparse {

inline void suppress(Context& ctx, const Candidate* candidates, int n, double threshold, bool* kept) {
  for (int row = 0; row < n; ++row) {
    if (!kept[row]) continue;
    for_each(ctx, n - row - 1, [=](int64_t step) {
      const int64_t later = row + 1 + step;
      if (kept[later] && candidates[row].suppresses(candidates[later], threshold)) kept[later] = false;
    });
  }
}

}  // namespace jsparse
