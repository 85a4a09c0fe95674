// LayerNorm, or RMSNorm if it isn't `centred`. Gamma and beta have the type of the sums.
#include "layers/row_norm.h"
#include "registry/common.h"

namespace jsparse {

struct RowNormInputs : Definition {
  Size rows, channels = kChannelCount;
  Tensor x = input("x", floats(), {rows, channels});
  Tensor gamma = optional("gamma", wide(x.dtype()), {channels}), beta = optional("beta", wide(x.dtype()), {channels});
  bool centred = flag("centred");

  template <class T, class A = Wide<T>>
  RowNorm<T> job(const Tensor& stats) const {
    return {rows, channels, centred, x.data<T>(), gamma.data<A>(), beta.data<A>(), stats.data<A>()};
  }
};

struct RowNormOp : RowNormInputs {
  static constexpr const char* kName = "row_norm";
  double eps = real("eps");
  Output y = output("y"), stats = output("stats");

  Unit infer() { return y.make_like(x), stats.make(wide(x.dtype()), {rows, 2}), x.dtype(); }

  template <class T>
  void run(Context& ctx) {
    row_norm(ctx, job<T>(stats), eps, y.data<T>());
  }
};

struct RowNormGradOp : RowNormInputs {
  static constexpr const char* kName = "row_norm_grad";
  Tensor stats = input("stats", wide(x.dtype()), {rows, 2}), dy = input("dy", x.dtype(), {rows, channels});
  Output dx = output("dx"), dgamma = output("dgamma"), dbeta = output("dbeta");

  Unit infer() { return dx.make_like(x), dgamma.make_like(gamma), dbeta.make_like(beta), x.dtype(); }

  template <class T>
  void run(Context& ctx) {
    row_norm_grad<T>(ctx, job<T>(stats), dy.data<T>(), dx.data<T>(), dgamma.data<Wide<T>>(), dbeta.data<Wide<T>>());
  }
};

JS_OPERATIONS(unit_per_float, RowNormOp, RowNormGradOp)

}  // namespace jsparse
