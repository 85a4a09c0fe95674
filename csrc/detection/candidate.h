// A box that takes part in non-maximum suppression.
#pragma once

#include "detection/box.h"

namespace jsparse {

struct Candidate {
  UprightBox box;
  double label, item;  // only candidates that agree in both compete

  JS_INLINE bool suppresses(const Candidate& later, double threshold) const {
    return label == later.label && item == later.item && iou_bev(box, later.box) > threshold;
  }
};

}  // namespace jsparse
