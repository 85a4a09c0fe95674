// Tables of row numbers: inverting, grouping, choosing and copying rows.
#include "core/items.h"
#include "registry/common.h"
#include "sites/neighbours.h"
#include "sites/select.h"

namespace jsparse {

// inverse[k][s] is the target that reads source s through tap k, or -1.
struct InvertOp : Definition {
  static constexpr const char* kName = "invert";
  Size taps = kTapCount, targets;
  Tensor table = input("table", kInt32, {taps, targets});
  int sources = integer("sources", kCount);
  Output inverse = output("inverse");

  Unit infer() { return inverse.make(kInt32, {taps, sources}), Unit(); }
  void run(Context& ctx) { invert(ctx, table.data<int>(), taps, targets, inverse.data<int>(), sources); }
};

// Item b has the rows order[starts[b] .. starts[b + 1]). Rows that are `grouped` already get no order.
struct GroupItemsOp : Definition {
  static constexpr const char* kName = "group_items";
  Size rows, columns{1};
  Tensor indices = input("indices", kInt32, {rows, columns});
  int items = integer("items", {0, INT32_MAX - 1});
  bool grouped = flag("grouped");
  Output order = output("order"), starts = output("starts");

  Unit infer() {
    if (!grouped) order.make(kInt32, {rows});
    starts.make(kInt32, {items + 1});
    return {};
  }

  void run(Context& ctx) {
    group_items(ctx, {indices.data<int>(), columns, items}, rows, order.data<int>(), starts.data<int>());
  }
};

// The first `count` of `selected` are the places at which the mask is set.
struct SelectRowsOp : Definition {
  static constexpr const char* kName = "select_rows";
  Size rows;
  Tensor mask = input("mask", kBool, {rows});
  Output count = output("count"), selected = output("selected");

  Unit infer() { return count.make(kInt32, {1}), selected.make(kInt32, {rows}), Unit(); }
  void run(Context& ctx) { select_rows(ctx, mask.data<bool>(), rows, selected.data<int>(), count.data<int>()); }
};

// y[i] = x[rows[0][i]], or zeros where x has no such row.
struct TakeRowsOp : Definition {
  static constexpr const char* kName = "take_rows";
  Size sources, channels, targets;
  Tensor x = input("x", kAnyDtype, {sources, channels});
  Tensor rows = input("rows", kInt32, {1, targets});
  Output y = output("y");

  int64_t row_bytes() const { return int64_t(channels) * facts_of(x.dtype()).bytes; }

  Unit infer() {
    require(row_bytes() <= INT32_MAX, "rows of less than 2 GiB");
    return y.make(x.dtype(), {targets, channels}), Unit();
  }

  void run(Context& ctx) { take_rows(ctx, x.data(), sources, row_bytes(), rows.data<int>(), targets, y.data()); }
};

// The first numbers as a matrix of int32. Those that can't be a row become -1.
struct ToRowsOp : Definition {
  static constexpr const char* kName = "to_rows";
  Tensor numbers = input("numbers", kAnyDtype);
  NumberList shape = integers("shape", kCount, 2);
  Output rows = output("rows");

  Unit infer() {
    require(shape[0] * shape[1] <= numbers.numel(), "enough numbers to fill the shape");
    return rows.make(kInt32, {int64_t(shape[0]), int64_t(shape[1])}), Unit();
  }

  void run(Context& ctx) {
    with_numbers(numbers, [&](auto given) { to_rows(ctx, given, rows.numel(), rows.data<int>()); });
  }
};

JS_OPERATIONS(one_unit, InvertOp, GroupItemsOp, SelectRowsOp, TakeRowsOp, ToRowsOp)

}  // namespace jsparse
