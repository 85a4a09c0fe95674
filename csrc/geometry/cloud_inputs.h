// The part of a signature that describes a cloud.
#pragma once

#include "geometry/cloud.h"
#include "registry/common.h"

namespace jsparse {

constexpr int kMaxItems = 1 << 24;

// Points, and each one's item unless all are in item 0.
struct CloudInputs {
  Size rows = kRowCount;
  Tensor points, items;

  CloudInputs(Definition& op, const char* name, const char* items_name, Dtypes dtypes, Size& dims)
      : points(op.input(name, dtypes, {rows, dims})), items(op.optional(items_name, kInt32, {rows})) {}

  template <class T>
  Cloud<T> get(int item_count, int largest) const {
    return {points.data<T>(), rows, int(points[1]), items.data<int>(), item_count, largest};
  }
};

}  // namespace jsparse
