// Parts of signatures that the operations on boxes share.
#pragma once

#include "detection/box.h"
#include "registry/common.h"

namespace jsparse {

inline AnyNumbers numbers_in(const Tensor& tensor) { return {tensor.data(), tensor.dtype()}; }

// An operation whose first input is some boxes: see detection/box.h.
struct OnBoxes : Definition {
  Size rows = kRowCount;
  Tensor boxes = input("boxes", kAnyDtype, {rows, kBoxColumns});
};

}  // namespace jsparse
