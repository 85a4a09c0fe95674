// The output sites of strided and generative layers.
#include <numeric>

#include "sites/downsample.h"
#include "sites/site_inputs.h"

namespace jsparse {

// The sorted keys of the packing's sites, up to `high`, whose window holds an input. Without a window, whose cell does.
struct DownsampleOp : OnSites {
  static constexpr const char* kName = "downsample";
  PackingInputs packing{*this, width};
  NumberList high = integers("high", kAnyInt, width);
  NumberList size = integers("window_size", {1, kMaxTaps}, -1);
  NumberList first = integers("window_first", kAnyInt, size.size);
  NumberList spacing = integers("window_spacing", kPositive, size.size);
  LiveInput live{*this};
  Output count = output("count"), keys = output("keys");

  // The most windows on the output grid that hold one input.
  int choices(int axis) const {
    const int step = packing.step[axis + 1];
    return ceil_div(size[axis], step / std::gcd(step, int(spacing[axis])));
  }

  Unit infer() {
    require(!size.size || size.size == width - 1, "a window with a size for each axis");
    int64_t taps = 1, candidates = rows;
    for (int axis = 0; axis < size.size; ++axis) taps *= int64_t(size[axis]);
    require(taps <= kMaxTaps, "a window of up to 32768 taps");
    for (int axis = 0; axis < size.size; ++axis) candidates *= choices(axis);
    if (candidates > INT32_MAX)
      fail(JSPARSE_INVALID_ARGUMENT, "this stride and kernel give %lld candidate sites, and the limit is 2**31 - 1",
           (long long)candidates);
    count.make(kInt32, {1}), keys.make(kInt64, {candidates});
    return unit_of_width();
  }

  template <int W>
  void run(Context& ctx) {
    Window<W> window{first.array<W - 1>(), spacing.array<W - 1>(), size.array<W - 1>(), {}};
    for (int axis = 0; axis < size.size; ++axis) window.choices[axis] = choices(axis);
    downsample<W>(ctx, sites.data<int>(), live.of(rows), packing.get<W>(), high.array<W>(), size.size, window,
                  keys.data(), count.data<int>());
  }
};

// The sites of the first `count` keys.
struct UnpackSitesOp : Definition {
  static constexpr const char* kName = "unpack_sites";
  Size room;
  Tensor keys = input("keys", kInt64, {room});
  int count = integer("count", {0, double(room)});
  PackingInputs packing{*this, -1};
  Output sites = output("sites");

  Unit infer() {
    const int width = packing.low.size;
    require(width >= kSiteWidth.least && width <= kSiteWidth.most, "a packing of 2 to 5 columns");
    sites.make(kInt32, {count, width});
    return {Dtype::kNone, {width}};
  }

  template <int W>
  void run(Context& ctx) {
    unpack_sites<W>(ctx, keys.data(), count, packing.get<W>(), sites.data<int>());
  }
};

JS_OPERATIONS(unit_per_width, DownsampleOp, UnpackSitesOp)

}  // namespace jsparse
