// Visiting the entries that pass a test which is close to a coin toss.
//
// A branch on each test is often mispredicted. Appending every entry and counting only those that pass is no better:
// each store's address then waits for the test before it. So the tests fill a mask, and its set bits are visited.
#pragma once

#include "core/base.h"

namespace jsparse {

// visit(i) for each i < n at which test(i) holds, in order. Tests run up to 64 entries ahead of the visits.
template <class Test, class Visit>
JS_INLINE void for_each_passing(int n, Test test, Visit visit) {
  for (int first = 0; first < n; first += 64) {
    uint8_t passed[64] = {};
    if (first + 64 <= n)
      for (int i = 0; i < 64; ++i) passed[i] = test(first + i);
    else
      for (int i = 0; i < n - first; ++i) passed[i] = test(first + i);
    uint64_t mask = 0;
    for (int i = 0; i < 64; i += 8) {
      uint64_t bytes;
      std::memcpy(&bytes, passed + i, 8);
      mask |= bytes * 0x0102040810204080ull >> 56 << i;  // gathers the low bit of each byte
    }
    for (; mask; mask &= mask - 1) visit(first + __builtin_ctzll(mask));
  }
}

}  // namespace jsparse
