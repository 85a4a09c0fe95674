// A number of rows that the host may not know.
#pragma once

#include "core/base.h"

namespace jsparse {

// Grids, pitches and scratch memory follow the `capacity`. With `live`, a count in the device's memory, only that many
// rows hold anything, and the others are padding. A count past the capacity is for the caller to notice.
struct Rows {
  int64_t capacity;
  const int* live;

  Rows(int64_t capacity, const int* live = nullptr) : capacity(capacity), live(live) {}

  JS_DEVICE int64_t count() const { return live ? greater<int64_t>(0, lesser<int64_t>(*live, capacity)) : capacity; }
};

}  // namespace jsparse
