// Parts of signatures that the operations on sites share.
#pragma once

#include "registry/common.h"
#include "sites/site.h"

namespace jsparse {

inline Units unit_per_width(jsparse_device) { return units_of(Dtype::kNone, {2, 3, 4, 5}); }

// f(the width of a site as a constant).
template <int W = kSiteWidth.least, class F>
void with_width(int width, F f) {
  if (width == W) return f(std::integral_constant<int, W>{});
  if constexpr (W < kSiteWidth.most) with_width<W + 1>(width, f);
}

// An operation whose first input is some sites.
struct OnSites : Definition {
  Size rows = kRowCount, width = kSiteWidth;
  Tensor sites = input("sites", kInt32, {rows, width}, JSPARSE_ALIGNMENT);

  Unit unit_of_width() const { return {Dtype::kNone, {width}}; }
};

// See Packing. Each list has `width` numbers, or if that is negative as many as `low`.
struct PackingInputs {
  static constexpr int kKeyBits = 63;
  NumberList low, step, bits;

  PackingInputs(Definition& op, int width)
      : low(op.integers("low", kAnyInt, width)),
        step(op.integers("step", kPositive, low.size)),
        bits(op.integers("bits", {0, kKeyBits}, low.size)) {
    int total = 0;
    for (int c = 0; c < lesser(bits.size, kSiteWidth.most); ++c) total += bits[c];
    op.require(total <= kKeyBits, "bits that sum to 63 or less");
  }

  template <int W>
  Packing<W> get() const {
    return {low.array<W>(), step.array<W>(), bits.array<W>()};
  }
};

}  // namespace jsparse
