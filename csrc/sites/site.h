// A site is W int32 values: the batch item, then one coordinate per axis.
#pragma once

#include "core/numbers.h"

namespace jsparse {

template <int W>
struct alignas(W == 4 ? 16 : 4) Site {
  int at[W];
  JS_INLINE int& operator[](int i) { return at[i]; }
  JS_INLINE int operator[](int i) const { return at[i]; }
  JS_INLINE bool operator==(const Site& other) const {
    int differ = 0;
    JS_UNROLL
    for (int c = 0; c < W; ++c) differ |= at[c] ^ other[c];
    return !differ;
  }
};

// Conversion can't raise on a device, so it leaves these in the batch column for the next check to find.
constexpr int kNotFinite = INT32_MIN;
constexpr int kOutOfRange = INT32_MIN + 1;

// The site of one row of positions: floor(position / size) in float64. A row of W - 1 columns is in item 0.
template <int W, class Numbers>
JS_INLINE Site<W> site_of(Numbers row, int columns, const Array<double, W - 1>& size) {
  Site<W> site{};
  int fault = 0;
  JS_UNROLL
  for (int c = 0; c < W; ++c) {
    if (c == 0 && columns < W) continue;
    const double position = double(row[c - (W - columns)]);
    const double cell = floor(c ? position / size[c ? c - 1 : 0] : position);
    if (cell >= INT32_MIN && cell <= INT32_MAX)
      site[c] = int(cell);
    else
      fault = lesser(fault, position - position == 0 ? kOutOfRange : kNotFinite);
  }
  if (fault) site[0] = fault;
  return site;
}

// Packs the sites of a box into at most 63 bits, so that keys sort as (batch, x, y, z) does.
// Column c holds (site[c] - low[c]) / step[c] in bits[c] bits.
template <int W>
struct Packing {
  Array<int, W> low, step, bits;

  JS_INLINE int total_bits() const {
    int total = 0;
    for (int c = 0; c < W; ++c) total += bits[c];
    return total;
  }

  // Rounds down to a multiple of the step.
  JS_INLINE uint64_t pack(const Site<W>& site) const {
    uint64_t key = 0;
    JS_UNROLL
    for (int c = 0; c < W; ++c) key = key << bits[c] | (uint32_t(site[c]) - uint32_t(low[c])) / uint32_t(step[c]);
    return key;
  }

  JS_INLINE Site<W> unpack(uint64_t key) const {
    Site<W> site;
    JS_UNROLL
    for (int c = W - 1; c >= 0; --c) {
      site[c] = int(uint32_t(low[c]) + uint32_t(key & ((uint64_t(1) << bits[c]) - 1)) * uint32_t(step[c]));
      key >>= bits[c];
    }
    return site;
  }
};

// A bijection of 64-bit values in which every input bit affects every output bit (the SplitMix64 finalizer).
JS_INLINE uint64_t scramble(uint64_t value) {
  value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9ull;
  value = (value ^ value >> 27) * 0x94d049bb133111ebull;
  return value ^ value >> 31;
}

}  // namespace jsparse
