// The order of a window's taps, as weights store them: an odd number runs along the first axis fastest, and an even
// number along the last.
#pragma once

#include <cstdint>

namespace jsparse {

// Calls f(axis, place) with the tap's place along each axis of a window of this `size`, the fastest axis first.
template <class Sizes, class F>
void for_each_place(const Sizes& size, int axes, int64_t tap, F f) {
  bool is_odd = true;
  for (int axis = 0; axis < axes; ++axis) is_odd &= int64_t(size[axis]) % 2;
  for (int turn = 0; turn < axes; ++turn) {
    const int axis = is_odd ? turn : axes - 1 - turn;
    f(axis, int(tap % int64_t(size[axis])));
    tap /= int64_t(size[axis]);
  }
}

}  // namespace jsparse
