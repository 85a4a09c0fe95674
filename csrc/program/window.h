// The host's arithmetic on sites: where taps lie, and boxes around sets. It is that of jsparse/coords, in C++.
#pragma once

#include <numeric>

#include "program/buffer.h"
#include "program/json.h"
#include "sites/tap_order.h"

namespace jsparse::program {

inline std::string listed(const Numbers& numbers, size_t first = 0) {
  std::string text;
  for (size_t i = first; i < numbers.size(); ++i) text += (i > first ? ", " : "") + std::to_string(numbers[i]);
  return text;
}

// On each axis, the window of a site p holds p + first + j * spacing for j < size.
struct Taps {
  static constexpr int64_t kMost = 1 << 15;
  Numbers size, first, spacing;

  int axes() const { return size.size(); }
  int64_t last(int axis) const { return first[axis] + (size[axis] - 1) * spacing[axis]; }
  int64_t volume() const { return std::accumulate(size.begin(), size.end(), int64_t(1), std::multiplies<>()); }

  void validate(int wanted_axes) const {
    if (axes() != wanted_axes || first.size() != size.size() || spacing.size() != size.size())
      JS_REFUSE("a window needs a size, a first offset and a spacing for each of %d axes", wanted_axes);
    for (int64_t axis = 0, taps = 1; axis < axes(); ++axis)
      if (size[axis] < 1 || (taps *= size[axis]) > kMost || spacing[axis] < 1 || last(axis) > INT32_MAX)
        JS_REFUSE("a window needs 1 to %lld taps, whose offsets fit int32", (long long)kMost);
  }

  bool is_mirrored() const {
    bool mirrored = volume() % 2;
    for (int axis = 0; axis < axes(); ++axis) mirrored = mirrored && first[axis] == -last(axis);
    return mirrored;
  }

  // [taps][axes]
  std::vector<int32_t> offsets() const {
    const int64_t taps = volume();
    std::vector<int32_t> table(taps * axes());
    for (int64_t tap = 0; tap < taps; ++tap)
      for_each_place(size, axes(), tap,
                     [&](int axis, int place) { table[tap * axes() + axis] = first[axis] + place * spacing[axis]; });
    return table;
  }
};

// Inclusive limits of each column of some sites, the batch column first.
struct Box {
  Numbers low, high;

  static Box of_nothing(int width) { return {Numbers(width, 0), Numbers(width, -1)}; }

  bool is_empty() const { return !std::equal(low.begin(), low.end(), high.begin(), std::less_equal<>()); }

  bool holds(const Box& other) const {
    return std::equal(low.begin(), low.end(), other.low.begin(), other.low.end(), std::less_equal<>()) &&
           std::equal(high.begin(), high.end(), other.high.begin(), other.high.end(), std::greater_equal<>());
  }

  void include(const Box& other) {
    for (size_t c = 0; c < low.size(); ++c)
      low[c] = lesser(low[c], other.low[c]), high[c] = greater(high[c], other.high[c]);
  }

  // The most cells of any axis.
  int64_t span(const Numbers& stride) const {
    int64_t cells = 0;
    for (size_t axis = 0; axis < stride.size(); ++axis)
      cells = greater(cells, (high[axis + 1] - low[axis + 1]) / stride[axis] + 1);
    return cells;
  }

  // Around the multiples of `step` whose cell holds one of its sites, or whose window does if `reach` has axes.
  Box coarsened(const Numbers& step, const Taps& reach, const Numbers& bounds) const {
    Box box = *this;
    for (size_t axis = 0; axis < step.size(); ++axis) {
      int64_t &from = box.low[axis + 1], &to = box.high[axis + 1];
      const int64_t size = step[axis];
      if (reach.axes()) from += size - 1 - reach.last(axis), to -= reach.first[axis];
      for (int64_t* corner : {&from, &to}) *corner -= (*corner % size + size) % size;
      if (!bounds.empty()) from = greater<int64_t>(from, 0), to = lesser(to, (bounds[axis] - 1) * size);
    }
    return box;
  }
};

// Packs a site into one key: column c takes bits[c] bits for (site[c] - low[c]) / step[c].
struct KeyLayout {
  static constexpr int kBits = 63;
  Numbers low, step{1}, bits;

  KeyLayout(const Box& box, const Numbers& stride) : low(box.low) {
    step.insert(step.end(), stride.begin(), stride.end());
    for (size_t c = 0; c < low.size(); ++c) {
      if (low[c] < INT32_MIN || box.high[c] > INT32_MAX)
        JS_REFUSE("coordinates out of range: output sites would reach from (%s) to (%s), beyond int32",
                  listed(low, 1).c_str(), listed(box.high, 1).c_str());
      bits.push_back(bit_width((box.high[c] - low[c]) / step[c]));
    }
    if (const int total = std::accumulate(bits.begin(), bits.end(), 0); total > kBits)
      JS_REFUSE(
          "coordinates out of range: the sites take %d bits and the limit is %d. Use larger voxels, or centre "
          "each item.",
          total, kBits);
  }
};

}  // namespace jsparse::program
