// A neighbour table in the forms that the convolution kernels walk.
#include "conv/conv_inputs.h"
#include "conv/tap_groups.h"
#ifdef __CUDACC__
#include "conv/make_tiles.cuh"
#endif

namespace jsparse {

// See conv/pairs.h.
struct PairsOp : Definition {
  static constexpr const char* kName = "pairs";
  Size taps = kTapCount, targets;
  Tensor table = input("table", kInt32, {taps, targets});
  Output pairs = output("pairs"), counts = output("counts");

  Unit infer() { return pairs.make(kInt32, {taps, targets, 2}), counts.make(kInt32, {taps}), Unit(); }
  void run(Context& ctx) { list_pairs(ctx, table.data<int>(), taps, targets, pairs.data<int>(), counts.data<int>()); }
};

// See conv/tap_groups.h.
struct TapGroupsOp : Definition {
  static constexpr const char* kName = "tap_groups";
  NumberList size = integers("size", kPositive, -1);
  Output groups = output("groups");

  Unit infer() {
    require(on_gpu(), "a GPU");
    int64_t taps = 1;
    for (int axis = 0; axis < size.size; ++axis)
      require((taps *= int64_t(size[axis])) <= kMaxTaps, "a window of up to 32,768 taps");
    return groups.make(kInt32, {taps}), Unit();
  }

  void run([[maybe_unused]] Context& ctx) {
#ifdef __CUDACC__
    const std::vector<int32_t> made = tap_groups(size, size.size);
    check(cudaMemcpyAsync(groups.data<int>(), made.data(), made.size() * sizeof(int32_t), cudaMemcpyHostToDevice,
                          ctx.stream));
#endif
  }
};

// See conv/tiles.cuh.
struct TilesOp : Definition {
  static constexpr const char* kName = "tiles";
  Size taps = kTapCount, rows;
  Tensor table = input("table", kInt32, {taps, rows}), groups = input("groups", kInt32, {taps});
  LiveInput live{*this};
  Output targets = output("targets"), steps = output("steps"), sources = output("sources");

  Unit infer() {
    const int64_t tiles = ceil_div(rows, kTileLength);
    require(on_gpu(), "a GPU");
    targets.make(kInt32, {tiles, kTileLength}), steps.make(kInt32, {tiles, taps + 1});
    sources.make(kInt32, {tiles, taps, kTileLength});
    return {};
  }

  void run([[maybe_unused]] Context& ctx) {
#ifdef __CUDACC__
    make_tiles(ctx, table.data<int>(), taps, live.of(rows), groups.data<int>(), targets.data<int>(), steps.data<int>(),
               sources.data<int>());
#endif
  }
};

JS_OPERATIONS(one_unit, PairsOp, TapGroupsOp, TilesOp)

}  // namespace jsparse
