// The thin SVD of a batch of matrices.
#include "linalg/svd.h"
#include "linalg/svd_grad.h"
#include "registry/definition.h"

namespace jsparse {

constexpr int kMaxMatrixEntries = (1 << 30) - 1;

struct SvdOp : Definition {
  static constexpr const char* kName = "svd";
  Size count, m, n;
  Tensor a = input("a", kWideFloats, {count, m, n});
  Output u = output("u"), s = output("s"), v = output("v");

  Unit infer() {
    const int k = lesser<int>(m, n);
    require(int64_t(m) * n <= kMaxMatrixEntries, "matrices of fewer than 2^30 entries");
    u.make(a.dtype(), {count, m, k}), s.make(a.dtype(), {count, k}), v.make(a.dtype(), {count, n, k});
    return a.dtype();
  }

  template <class T>
  void run(Context& ctx) {
    svd<T>(ctx, a.data<T>(), {u.data<T>(), s.data<T>(), v.data<T>(), count, m, n});
  }
};

struct SvdGradOp : Definition {
  static constexpr const char* kName = "svd_grad";
  Size count, m, n, k;
  Tensor u = input("u", kWideFloats, {count, m, k}), s = input("s", u.dtype(), {count, k});
  Tensor v = input("v", u.dtype(), {count, n, k});
  Tensor du = optional("du", u.dtype(), {count, m, k}), ds = optional("ds", u.dtype(), {count, k});
  Tensor dv = optional("dv", u.dtype(), {count, n, k});
  Output da = output("da");

  Unit infer() {
    require(k == lesser<int>(m, n) && int64_t(m) * n <= kMaxMatrixEntries, "the factors that `svd` gives");
    return da.make(u.dtype(), {count, m, n}), u.dtype();
  }

  template <class T>
  void run(Context& ctx) {
    svd_grad<T>(ctx, {u.data<T>(), s.data<T>(), v.data<T>(), count, m, n}, du.data<T>(), ds.data<T>(), dv.data<T>(),
                da.data<T>());
  }
};

JS_OPERATIONS(unit_per_wide_float, SvdOp, SvdGradOp)

}  // namespace jsparse
