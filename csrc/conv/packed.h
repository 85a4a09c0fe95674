// Weights in the form that the GPU's convolution kernels read, with their epilogue's scales and shifts:
//
//   [2][columns] scales and shifts, then [tap][group][column][4 chunks of 16 bytes], then a counter
//
// A group is 64 bytes of input channels. Padding is zeros, and chunks have the 64-byte swizzle of core/wgmma.cuh.
// Within each 4 * kPerThread, columns are permuted so that the accumulators of one thread are runs of kPerThread
// channels of an output row, and are stored without passing through shared memory. The form is the same for kernels of
// every width.
//
// The counter is that of conv/part_queue.cuh. Packing zeroes it and each kernel leaves it at zero, which saves a
// launch. So packed weights serve any number of calls, but one at a time.
#pragma once

#include "core/base.h"

namespace jsparse {

struct PackedLayout {
  static constexpr int kGroupBytes = 64, kColumnStep = 32, kCounterBytes = 16;
  static constexpr int kWidestBlock = 256;  // a kernel's last block of columns reads on, for sums that it doesn't store
  int taps, groups, columns, affine_bytes;

  PackedLayout() = default;
  PackedLayout(int taps, int inputs, int outputs, int value_bytes)
      : taps(taps),
        groups(ceil_div(int64_t(inputs) * value_bytes, kGroupBytes)),
        columns(round_up(outputs, kColumnStep)),
        affine_bytes(2 * columns * greater<int>(value_bytes, sizeof(float))) {}

  // Where a chunk lies among the four of its column, or of its row of features.
  static JS_INLINE int swizzled(int column, int chunk) { return chunk ^ column / 2 % 4; }

  JS_INLINE int64_t chunks_per_tap() const { return int64_t(groups) * columns * 4; }
  JS_INLINE int64_t chunks() const { return taps * chunks_per_tap(); }
  JS_INLINE int64_t bytes() const { return affine_bytes + 16 * chunks() + kWidestBlock * kGroupBytes + kCounterBytes; }
  JS_INLINE uint32_t* counter(char* packed) const {
    return reinterpret_cast<uint32_t*>(packed + bytes() - kCounterBytes);
  }
};

}  // namespace jsparse
