// A sparse matrix times a dense one. Weights have the type of the sums.
#include "linalg/spmm.h"
#include "registry/common.h"

namespace jsparse {

struct DenseInputs : Definition {
  Size sources, channels, entries;
  Tensor x = input("x", floats(), {sources, channels});
};

// `order` and `starts` group the entries by row, and `columns` is in that order.
struct SpmmOp : DenseInputs {
  static constexpr const char* kName = "spmm";
  Tensor weights = input("weights", wide(x.dtype()), {entries});
  ItemInputs rows{*this, entries};
  Tensor columns = input("columns", kInt32, {entries, 1});
  Output y = output("y");

  Unit infer() {
    require(bool(rows.starts), "the starts of the rows");
    return y.make(x.dtype(), {rows.count(), channels}), x.dtype();
  }

  template <class T>
  void run(Context& ctx) {
    spmm<T>(ctx, rows.over(entries), columns.data<int>(), weights.data<Wide<T>>(), {x.data<T>(), sources, channels},
            y.data<T>());
  }
};

struct SpmmWeightGradOp : DenseInputs {
  static constexpr const char* kName = "spmm_weight_grad";
  Size targets;
  Tensor dy = input("dy", x.dtype(), {targets, channels});
  Tensor rows = input("rows", kInt32, {entries, 1}), columns = input("columns", kInt32, {entries, 1});
  Output dweights = output("dweights");

  Unit infer() { return dweights.make(wide(x.dtype()), {entries}), x.dtype(); }

  template <class T>
  void run(Context& ctx) {
    spmm_weight_grad<T>(ctx, rows.data<int>(), columns.data<int>(), entries, {x.data<T>(), sources, channels},
                        {dy.data<T>(), targets, channels}, dweights.data<Wide<T>>());
  }
};

JS_OPERATIONS(unit_per_float, SpmmOp, SpmmWeightGradOp)

}  // namespace jsparse
