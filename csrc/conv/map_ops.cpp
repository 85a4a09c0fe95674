// A neighbour table in the forms that the convolution kernels walk.
#include "conv/conv_inputs.h"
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

// See conv/tiles.cuh.
struct TilesOp : Definition {
  static constexpr const char* kName = "tiles";
  Size taps = kTapCount, rows, ranked;
  Tensor table = input("table", kInt32, {taps, rows}), ranks = input("ranks", kInt32, {ranked});
  LiveInput live{*this};
  Output targets = output("targets"), steps = output("steps"), sources = output("sources");

  Unit infer() {
    const int64_t tiles = ceil_div(rows, kTileLength);
    require(on_gpu(), "a GPU");
    require(ranked >= taps, "a rank for each tap");
    targets.make(kInt32, {tiles, kTileLength}), steps.make(kInt32, {tiles, taps + 1});
    sources.make(kInt32, {tiles, taps, kTileLength});
    return {};
  }

  void run([[maybe_unused]] Context& ctx) {
#ifdef __CUDACC__
    make_tiles(ctx, table.data<int>(), taps, live.of(rows), ranks.data<int>(), targets.data<int>(), steps.data<int>(),
               sources.data<int>());
#endif
  }
};

JS_OPERATIONS(one_unit, PairsOp, TilesOp)

}  // namespace jsparse
