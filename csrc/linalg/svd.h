// The thin SVD of a batch of matrices: a = u diag(s) v^T, with s descending. See rotation.h for the method.
//
// u and v are orthonormal at any rank. Where s is not zero, the largest entry of a column of v is positive. A matrix
// that isn't finite gets NaN throughout. A matrix has fewer than 2^30 entries.
#pragma once

#ifdef __CUDACC__
#include "linalg/svd.cuh"
#else
#include "linalg/svd_cpu.h"
#endif

namespace jsparse {

template <class T>
void svd(Context& ctx, const T* a, const Factors<T>& out) {
  if (!out.count || !out.k()) return;
  out.rows == 3 && out.columns == 3 ? svd3(ctx, a, out) : svd_any(ctx, a, out);
}

// For matrices known to be D x D. It compiles only the kernel that they need.
template <int D, class T>
void svd_square(Context& ctx, const T* a, const Factors<T>& out) {
  if constexpr (D == 3)
    svd3(ctx, a, out);
  else
    svd_any(ctx, a, out);
}

}  // namespace jsparse
