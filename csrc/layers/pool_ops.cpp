// Pooling over windows: the sum, the mean or the maximum.
#include "layers/pool.h"
#include "registry/common.h"

namespace jsparse {

struct PoolOp : Definition {
  static constexpr const char* kName = "pool";
  Size sources, channels = kChannelCount;
  Tensor x = input("x", floats(), {sources, channels});
  TableInputs table{*this};
  Pooling kind = choice("kind", Pooling::kMax);
  bool for_gradient = flag("for_gradient");
  Output y = output("y"), counts = output("counts"), winners = output("winners");

  Unit infer() {
    y.make(x.dtype(), {table.targets, channels}), counts.make(kInt32, {table.targets});
    if (for_gradient && kind == Pooling::kMax) winners.make_like(y, Dtype::kInt16);
    return x.dtype();
  }

  template <class T>
  void run(Context& ctx) {
    pool<T>(ctx, table, channels, kind, x.data<T>(), y.data<T>(), {counts.data<int>(), winners.data<int16_t>()});
  }
};

// The table is the inverse of the forward one.
struct PoolGradOp : Definition {
  static constexpr const char* kName = "pool_grad";
  Size windows, channels = kChannelCount;
  Tensor dy = input("dy", floats(), {windows, channels});
  TableInputs inverse{*this};
  Pooling kind = choice("kind", Pooling::kMax);
  Tensor counts = input("counts", kInt32, {windows});
  Tensor winners = optional("winners", Dtype::kInt16, {windows, channels}, JSPARSE_ALIGNMENT);
  Output dx = output("dx");

  Unit infer() {
    require(winners || kind != Pooling::kMax, "the winners of a maximum");
    return dx.make(dy.dtype(), {inverse.targets, channels}), dy.dtype();
  }

  template <class T>
  void run(Context& ctx) {
    pool_grad<T>(ctx, inverse, channels, kind, dy.data<T>(), {counts.data<int>(), winners.data<int16_t>()},
                 dx.data<T>());
  }
};

JS_OPERATIONS(unit_per_float, PoolOp, PoolGradOp)

}  // namespace jsparse
