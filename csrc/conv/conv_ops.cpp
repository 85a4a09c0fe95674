// Convolution. See conv/conv.h.
#include "conv/conv_inputs.h"
#ifdef __CUDACC__
#include "conv/conv.cuh"
#else
#include "conv/conv_cpu.h"
#endif

namespace jsparse {

// `map` is the outputs of "tiles" on a GPU and of "pairs" on the CPU, or none to join each row to itself.
struct ConvOp : Definition {
  static constexpr const char* kName = "conv";
  Size sources, channels = kChannelCount;
  Tensor x = input("x", floats(), {sources, channels});
  WeightInputs weight{*this, x.dtype()};
  Tensors map = inputs("map", kInt32);
  int targets = integer("targets", kCount);
  bool flipped = flag("flipped"), exact = flag("exact");
  Tensor bias = per_output("bias"), mean = per_output("mean"), variance = per_output("variance");
  Tensor gamma = per_output("gamma"), beta = per_output("beta");
  Tensor residual = optional("residual", x.dtype(), {targets, weight.outputs()});
  double eps = real("eps", {}, 0), slope = real("slope", {}, 1);
  Output y = output("y");

  Tensor per_output(const char* name) { return optional(name, floats(), {weight.outputs()}); }

  void check_tiles() const {
    const int64_t tiles = ceil_div(targets, kTileLength), taps = weight.taps();
    require(map.size == 3, "the three outputs of `tiles`");
    expect("the tiles' targets", map[0], kInt32, {tiles, kTileLength});
    expect("the tiles' steps", map[1], kInt32, {tiles, taps + 1});
    expect("the tiles' sources", map[2], kInt32, {tiles, taps, kTileLength});
  }

  Unit infer() {
    weight.check(*this, channels);
    on_gpu() && map.size ? check_tiles() : check_pairs(*this, map, weight.taps(), sources, targets);
    require(bool(mean) == bool(variance) && (mean || !(gamma || beta)), "a mean and a variance for its norm");
    y.make(x.dtype(), {targets, weight.outputs()});
    return conv_unit(*this, x.dtype(), exact);
  }

  template <class T, bool Exact>
  void run(Context& ctx) {
    const Weights weights = weight.view(weight.values.param(), flipped);
    const Epilogue<T> epilogue{bias.param(), mean.param(), variance.param(),   gamma.param(),
                               beta.param(), eps,          residual.data<T>(), Wide<T>(slope)};
#ifdef __CUDACC__
    static_assert(kTileLength == kTileRows);
    const Tiles tiles{map[0].data<int>(), map[1].data<int>(), map[2].data<int>(), weights.taps, targets};
    conv<Exact>(ctx, tiles, x.data<T>(), sources, weights, epilogue, y.data<T>());
#else
    conv(ctx, pair_lists(map, weights.taps, targets), x.data<T>(), weights, epilogue, y.data<T>());
#endif
  }
};

JS_OPERATIONS(conv_units, ConvOp)

}  // namespace jsparse
