// The groups of a window's taps by which conv/make_tiles.cuh sorts rows.
//
// Scans are surfaces, so a row tends to lack whole sides of its window. The top bits of the key are therefore the
// window's planes, axis by axis and from the outside in. The directions from the centre follow, the rarest first, and
// opposite diagonals are one group. In a small window each tap is a group. Groups decide the speed, and never a result.
#pragma once

#include <map>
#include <vector>

#include "core/base.h"
#include "sites/tap_order.h"

namespace jsparse {

inline int group_bits(int64_t taps) {
  constexpr int kThreePasses = 27;  // of core/sort.cuh
  return lesser<int64_t>(taps, kThreePasses);
}

// For each tap of a window of this `size`, a bit for each group that it is in.
template <class Sizes>
std::vector<int32_t> tap_groups(const Sizes& size, int axes) {
  constexpr int kFewTaps = 18;
  // The greatest name gets the top bit. A plane's is {1, turn, distance, offset}, and a direction's
  // {0, axes off the centre, signs...}. The axes take their turns fastest first.
  using Name = std::vector<int>;
  std::map<Name, std::vector<int>> members;
  int taps = 1;
  for (int axis = 0; axis < axes; ++axis) taps *= size[axis];
  for (int tap = 0; tap < taps; ++tap) {
    Name direction{0, 0};
    for_each_place(size, axes, tap, [&](int axis, int place) {
      const int turn = direction.size() - 2, twice_offset = 2 * place + 1 - int(size[axis]);
      if (twice_offset && taps > kFewTaps) members[{1, turn, std::abs(twice_offset), twice_offset}].push_back(tap);
      direction[1] += twice_offset != 0, direction.push_back(std::clamp(twice_offset, -1, 1));
    });
    Name opposite = direction;
    for (int turn = 0; turn < axes; ++turn) opposite[2 + turn] *= -1;
    if (taps <= kFewTaps) direction.push_back(tap);
    members[taps > kFewTaps && direction[1] > 1 ? std::max(direction, opposite) : direction].push_back(tap);
  }
  // With too many groups, neighbours share a bit.
  std::vector<int32_t> groups(taps);
  const int64_t bits = group_bits(taps), count = greater<int64_t>(members.size(), bits);
  int64_t place = 0;
  for (const auto& [name, group] : members) {
    for (int tap : group) groups[tap] |= 1 << place * bits / count;
    ++place;
  }
  return groups;
}

}  // namespace jsparse
