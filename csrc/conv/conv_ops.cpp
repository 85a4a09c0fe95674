// Convolution. See conv/conv.h.
#include "conv/conv_inputs.h"
#ifdef __CUDACC__
#include "conv/conv.cuh"
#else
#include "conv/conv_cpu.h"
#endif

namespace jsparse {

// `map` is the outputs of "tiles" on a GPU and of "pairs" on the CPU, or none to join each row to itself. `rest` has
// further channels of x. `packed` is what "pack_weights" made of the same weight, bias and norm.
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
  Size more_channels;
  Tensor rest = optional("rest", x.dtype(), {sources, more_channels}), packed = optional("packed", kInt32);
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
    weight.check(*this, int64_t(channels) + more_channels);
    if (const int64_t size = on_gpu() ? weight.packed_size(*this, x.dtype()) : 0; packed)
      expect("packed", packed, kInt32, {size}, JSPARSE_ALIGNMENT);
    on_gpu() && map.size ? check_tiles() : check_pairs(*this, map, weight.taps(), sources, targets);
    require(bool(mean) == bool(variance) && (mean || !(gamma || beta)), "a mean and a variance for its norm");
    y.make(x.dtype(), {targets, weight.outputs()});
    return conv_unit(*this, x.dtype(), exact);
  }

  template <class T, bool Exact>
  void run(Context& ctx) {
    const Weights weights = weight.view(weight.values.param(), flipped);
    const ChannelAffine affine{bias.param(), mean.param(), variance.param(), gamma.param(), beta.param(), eps};
    const Epilogue<T> epilogue{affine, residual.data<T>(), Wide<T>(slope)};
    const Features<T> features{x.data<T>(), sources, rest.numel() ? rest.data<T>() : nullptr, channels};
#ifdef __CUDACC__
    static_assert(kTileLength == kTileRows);
    const Tiles tiles{map[0].data<int>(), map[1].data<int>(), map[2].data<int>(), weights.taps, targets};
    conv<Exact>(ctx, tiles, features, weights, epilogue, y.data<T>(), packed.data<char>());
#else
    conv(ctx, pair_lists(map, weights.taps, targets), features.joined(ctx, weights.inputs).first, weights, epilogue,
         y.data<T>());
#endif
  }
};

// Packs the weights of several layers, for features of one type. Each list has an entry for each layer, which is as
// "conv" takes it, or empty if that is left out.
struct PackWeightsOp : Definition {
  static constexpr const char* kName = "pack_weights";
  Dtype features = dtype("dtype", floats());
  bool exact = flag("exact");
  Tensors weights = inputs("weight", kFloats);
  NumberList transposed = integers("transposed", {0, 1}, weights.size),
             flipped = integers("flipped", {0, 1}, weights.size);
  Tensors bias = inputs("bias", kFloats), mean = inputs("mean", kFloats), variance = inputs("variance", kFloats);
  Tensors gamma = inputs("gamma", kFloats), beta = inputs("beta", kFloats);
  NumberList eps = reals("eps", {}, weights.size);
  Outputs packed = outputs("packed", weights.size);

  WeightInputs weight(int layer) const { return {weights[layer], bool(transposed[layer])}; }

  Unit infer() {
    require(on_gpu(), "a GPU");
    for (int layer = 0; layer < weights.size; ++layer) {
      weight(layer).check(*this, int(weight(layer).inputs()));
      for (const Tensors& list : {bias, mean, variance, gamma, beta})
        require(!list[layer].numel() || list[layer].numel() == weight(layer).outputs(),
                "a bias and a norm for each output");
      packed[layer].make(kInt32, {weight(layer).packed_size(*this, features)});
    }
    return conv_unit(*this, features, exact);
  }

  template <class T, bool Exact>
  void run([[maybe_unused]] Context& ctx) {
#ifdef __CUDACC__
    for (int first = 0; first < weights.size; first += kLayersPerLaunch) {
      const int count = lesser(kLayersPerLaunch, weights.size - first);
      Array<PackJob<Mma<T, Exact>>, kLayersPerLaunch> jobs{};
      for (int layer = first; layer < first + count; ++layer) {
        const auto given = [&](const Tensors& list) { return list[layer].numel() ? list[layer].param() : Param{}; };
        const Weights view = weight(layer).view(weights[layer].param(), flipped[layer]);
        const ChannelAffine affine{given(bias), given(mean), given(variance), given(gamma), given(beta), eps[layer]};
        jobs[layer - first] = {view, affine, packed_layout<T>(view), packed[layer].data<char>()};
      }
      pack_weights(ctx, jobs, count);
    }
#endif
  }
};

JS_OPERATIONS(conv_units, ConvOp, PackWeightsOp)

}  // namespace jsparse
