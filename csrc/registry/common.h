// Parts of signatures that several families share.
#pragma once

#include "core/rows.h"
#include "core/table.h"
#include "registry/definition.h"

namespace jsparse {

constexpr int kMaxRows = (1 << 29) - 1;  // a lookup table has four int32 slots for each
constexpr int kMaxTaps = 1 << 15;

// Sizes with their limits, as in `Size taps = kTapCount`.
constexpr Size kRowCount{0, kMaxRows}, kTapCount{1, kMaxTaps}, kChannelCount{1}, kSiteWidth{2, 5};

// How many rows aren't padding: see Rows. Without it, none is.
struct LiveInput {
  Tensor count;

  explicit LiveInput(Definition& op) : count(op.optional("live", kInt32, {1})) {}

  Rows of(int64_t capacity) const { return {capacity, count.data<int>()}; }
};

// Which rows each item has: see Items. Without `starts`, all rows are one item.
struct ItemInputs {
  Size boundaries{1};
  Tensor order, starts;

  ItemInputs(Definition& op, Size& rows)
      : order(op.optional("order", kInt32, {rows})), starts(op.optional("starts", kInt32, {boundaries})) {}

  int count() const { return starts ? boundaries - 1 : 1; }
  Items over(int64_t rows) const { return {order.data<int>(), starts.data<int>(), count(), rows}; }
};

// A neighbour table: see Table.
struct TableInputs {
  Size taps = kTapCount, targets;
  Tensor rows;
  bool flipped;

  explicit TableInputs(Definition& op)
      : rows(op.input("table", kInt32, {taps, targets})), flipped(op.flag("flipped")) {}

  operator Table() const { return {rows.data<int>(), taps, targets, flipped}; }
};

}  // namespace jsparse
