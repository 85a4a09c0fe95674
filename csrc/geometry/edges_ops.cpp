// From a table of neighbours to a list of edges.
#include "geometry/edges.h"
#include "registry/definition.h"

namespace jsparse {

struct OnNeighbours : Definition {
  Size rows, k{1};
  Tensor table = input("table", kInt32, {rows, k});

  Unit checked_unit() const { return require(table.numel() <= INT32_MAX, "fewer than 2^31 entries"), Unit(); }
};

// The report is the number of edges, and whether any row is full. firsts[q] counts the edges before row q.
struct CountEdgesOp : OnNeighbours {
  static constexpr const char* kName = "count_edges";
  Output report = output("report"), firsts = output("firsts");

  Unit infer() { return report.make(kInt32, {2}), firsts.make(kInt32, {rows}), checked_unit(); }
  void run(Context& ctx) { count_edges(ctx, table.data<int>(), rows, k, firsts.data<int>(), report.data<int>()); }
};

// The row and the value of each entry that isn't -1, or if `flipped` the value and the row.
struct ListEdgesOp : OnNeighbours {
  static constexpr const char* kName = "list_edges";
  Tensor firsts = input("firsts", kInt32, {rows});
  int count = integer("count", {0, double(table.numel())});
  bool flipped = flag("flipped");
  Output edges = output("edges");

  Unit infer() { return edges.make(kInt32, {2, count}), checked_unit(); }

  void run(Context& ctx) {
    int *upper = edges.data<int>(), *lower = upper + count;
    list_edges(ctx, table.data<int>(), rows, k, firsts.data<int>(), flipped ? lower : upper, flipped ? upper : lower);
  }
};

JS_OPERATIONS(one_unit, CountEdgesOp, ListEdgesOp)

}  // namespace jsparse
