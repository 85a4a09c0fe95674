// Hands the parts of a job to persistent blocks, which load for their next part while they finish the last one.
//
// Block b starts with part b, and claims each further one from a counter. Parts differ in cost by up to the number of
// taps, so no fixed order would keep the blocks level. Which block computes a part has no effect on its bits.
#pragma once

#include "core/pipeline.cuh"

namespace jsparse {

class PartQueue {
  using Ring = Pipeline<2, 16>;

 public:
  static constexpr int kSharedBytes = Ring::kSharedBytes;

  // The whole block constructs it, at an `offset` in its dynamic shared memory.
  JS_DEVICE PartQueue(int warps, int offset) : ring_(1, warps, offset) {}

  // One warp claims, before it calls `next`. Each block ends with one claim that fails, so there are as many as parts,
  // and the last leaves the counter at zero again.
  JS_DEVICE void claim(uint32_t* counter, uint32_t parts) {
    if (lane_id() != 0) return;
    const uint32_t part = gridDim.x + atomicInc(counter, parts - 1);
    store_shared(ring_.acquire(), {part});
    ring_.publish_and_stay();
  }

  // Every warp gets the block's next part, or a number past the last.
  JS_DEVICE uint32_t next() {
    const uint32_t stage = ring_.front_for_loads(), part = lane_id() == 0 ? load_shared<1>(stage).at[0] : 0;
    ring_.release();
    return __shfl_sync(kAllLanes, part, 0);
  }

 private:
  Ring ring_;
};

}  // namespace jsparse
