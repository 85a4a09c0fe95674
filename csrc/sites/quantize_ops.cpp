// Grouping points by voxel, and merging their values.
#include "sites/site_inputs.h"
#include "sites/unique.h"

namespace jsparse {

// Group g has the rows order[starts[g] .. starts[g + 1]), for g < count, and inverse[row] is a row's group.
struct GroupOutputs {
  Output count, order, starts, inverse;

  explicit GroupOutputs(Definition& op)
      : count(op.output("count")),
        order(op.output("order")),
        starts(op.output("starts")),
        inverse(op.output("inverse")) {}

  void make(int rows) const {
    count.make(kInt32, {1}), order.make(kInt32, {rows}), starts.make(kInt32, {rows + 1}), inverse.make(kInt32, {rows});
  }
};

struct GroupPointsOp : OnSites {
  static constexpr const char* kName = "group_points";
  PackingInputs packing{*this, width};
  GroupOutputs groups{*this};

  Unit infer() { return require(rows, "at least one site"), groups.make(rows), Unit(); }

  void run(Context& ctx) {
    with_width(width, [&](auto w) {
      group_points(ctx, sites.data<int>(), rows, packing.get<decltype(w)::value>(), groups.order.data<int>(),
                   groups.starts.data<int>(), groups.inverse.data<int>(), groups.count.data<int>());
    });
  }
};

// For each of the first `voxels` groups: the last `columns` values of its site, its first point and its size.
struct DescribeVoxelsOp : Definition {
  static constexpr const char* kName = "describe_voxels";
  Size rows = kRowCount, width;
  Tensor order = input("order", kInt32, {rows}), starts = input("starts", kInt32, {rows + 1});
  int voxels = integer("voxels", {0, double(rows)});
  Tensor sites = optional("sites", kInt32, {rows, width});
  int columns = integer("columns", {0, double(width)}, 0);
  Output indices = output("indices"), first = output("first"), counts = output("counts");

  Unit infer() {
    if (sites) indices.make(kInt32, {voxels, columns});
    return first.make(kInt32, {voxels}), counts.make(kInt32, {voxels}), Unit();
  }

  void run(Context& ctx) {
    describe_voxels(ctx, sites.data<int>(), width, order.data<int>(), starts.data<int>(), voxels, columns,
                    indices.data<int>(), first.data<int>(), counts.data<int>());
  }
};

struct MergePointsOp : Definition {
  static constexpr const char* kName = "merge_points";
  Size rows = kRowCount, channels;
  Tensor values = input("values", kWideFloats | kInt32 | kInt64, {rows, channels});
  Tensor order = input("order", kInt32, {rows}), starts = input("starts", kInt32, {rows + 1});
  int voxels = integer("voxels", {0, double(rows)});
  bool mean = flag("mean");
  Output merged = output("merged");

  Unit infer() { return merged.make(values.dtype(), {voxels, channels}), Unit(); }

  void run(Context& ctx) {
    with_type<float, double, int, int64_t>(values.dtype(), {kFloat32, kFloat64, kInt32, kInt64}, [&](auto tag) {
      using T = typename decltype(tag)::Type;
      merge_points(ctx, values.data<T>(), channels, order.data<int>(), starts.data<int>(), voxels, mean,
                   merged.data<T>());
    });
  }
};

// Groups the equal rows of a matrix, in ascending order.
struct GroupEqualRowsOp : Definition {
  static constexpr const char* kName = "group_equal_rows";
  Size rows{1, kMaxRows}, columns{1};
  Tensor matrix = input("matrix", kWideFloats | kWideIntegers, {rows, columns});
  GroupOutputs groups{*this};

  Unit infer() { return groups.make(rows), Unit(); }

  void run(Context& ctx) {
    with_type<float, double, int, int64_t, uint32_t, uint64_t>(
        matrix.dtype(), {kFloat32, kFloat64, kInt32, kInt64, Dtype::kUint32, Dtype::kUint64}, [&](auto tag) {
          group_equal_rows(ctx, matrix.data<typename decltype(tag)::Type>(), rows, columns, groups.order.data<int>(),
                           groups.starts.data<int>(), groups.inverse.data<int>(), groups.count.data<int>());
        });
  }
};

JS_OPERATIONS(one_unit, GroupPointsOp, DescribeVoxelsOp, MergePointsOp, GroupEqualRowsOp)

}  // namespace jsparse
