// Pooling each item into one row, and its adjoint.
#include "layers/global_pool.h"
#include "registry/common.h"

namespace jsparse {

// A winner is the row that a maximum or minimum came from. `widened` results have the type of the sums.
struct GlobalPoolOp : Definition {
  static constexpr const char* kName = "global_pool";
  Size rows, channels = kChannelCount;
  Tensor x = input("x", floats(), {rows, channels});
  ItemInputs items{*this, rows};
  Pooling kind = choice("kind", Pooling::kMin);
  bool widened = flag("widened");
  Output y = output("y"), winners = output("winners");

  Unit infer() {
    y.make(widened ? wide(x.dtype()) : x.dtype(), {items.count(), channels}), winners.make_like(y, kInt32);
    return x.dtype();
  }

  template <class T>
  void run(Context& ctx) {
    const auto into = [&](auto* result) {
      global_pool(ctx, items.over(rows), channels, kind, x.data<T>(), result, winners.data<int>());
    };
    widened ? into(y.data<Wide<T>>()) : into(y.data<T>());
  }
};

// The gradient of "global_pool". For a sum, each row simply gets that of its item. The first column of `indices` is
// each row's item; without them all rows are in item 0.
struct SpreadOp : Definition {
  static constexpr const char* kName = "spread";
  Size items, channels = kChannelCount, columns{1};
  Tensor per_item = input("per_item", floats(), {items, channels});
  int rows = integer("rows", kCount);
  Tensor indices = optional("indices", kInt32, {rows, columns});
  Pooling kind = choice("kind", Pooling::kMin);
  Tensor starts = optional("starts", kInt32, {items + int64_t(1)});
  Tensor winners = optional("winners", kInt32, {items, channels});
  Output y = output("y");

  Unit infer() {
    require(winners || kind < Pooling::kMax, "the winners of a maximum or minimum");
    return y.make(per_item.dtype(), {rows, channels}), per_item.dtype();
  }

  template <class T>
  void run(Context& ctx) {
    global_pool_grad<T>(ctx, {nullptr, starts.data<int>(), items, rows}, {indices.data<int>(), columns, items},
                        channels, kind, per_item.data<T>(), winners.data<int>(), y.data<T>());
  }
};

JS_OPERATIONS(unit_per_float, GlobalPoolOp, SpreadOp)

}  // namespace jsparse
