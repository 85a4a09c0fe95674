// Convolution. See conv/conv.h.
#include "conv/conv_inputs.h"
#ifdef __CUDACC__
#include "conv/conv.cuh"
#else
#include "conv/conv_cpu.h"
#endif

namespace jsparse {

// GELU has units of its own, so that its code stays out of the other layers' kernels.
inline Unit with_gelu(const Unit& unit) { return {unit.dtype, {unit.variant[0], true}}; }

// `map` is the outputs of "tiles" on a GPU and of "pairs" on the CPU, or none to join each row to itself. `rest` has
// further channels of x. `packed` is what "pack_weights" made of the same weight, bias and norm. It has a
// counter that the kernel uses, so two streams must not share it.
struct ConvOp : Definition {
  static constexpr const char* kName = "conv";
  Size sources, channels = kChannelCount;
  Tensor x = input("x", floats() | kBfloat16, {sources, channels});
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
  bool gelu = flag("gelu");
  Output y = output("y");

  Tensor per_output(const char* name) { return optional(name, floats(), {weight.outputs()}); }

  Unit infer() {
    weight.check(*this, int64_t(channels) + more_channels);
    weight.check_packed(*this, packed, x.dtype());
    check_map(*this, map, weight.taps(), sources, targets);
    require(bool(mean) == bool(variance) && (mean || !(gamma || beta)), "a mean and a variance for its norm");
    y.make(x.dtype(), {targets, weight.outputs()});
    const Unit unit = conv_unit(*this, x.dtype(), exact);
    return gelu ? with_gelu(unit) : unit;
  }

  template <class T, bool Exact, bool Gelu = false>
  void run(Context& ctx) {
    const Weights weights = weight.view(weight.values.param(), flipped);
    const ChannelAffine affine{bias.param(), mean.param(), variance.param(), gamma.param(), beta.param(), eps};
    const Epilogue<T> epilogue{affine, residual.data<T>(), Wide<T>(slope)};
    const Features<T> features{x.data<T>(), sources, rest.numel() ? rest.data<T>() : nullptr, channels};
#ifdef __CUDACC__
    conv<Exact, Gelu>(ctx, tiles_of(map, weights.taps, targets), features, weights, epilogue, y.data<T>(),
                      packed.data<char>());
#else
    conv<Gelu>(ctx, pair_lists(map, weights.taps, targets), features, weights, epilogue, y.data<T>());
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

  template <class T, bool Exact, bool = false>
  void run([[maybe_unused]] Context& ctx) {
#ifdef __CUDACC__
    pack_layers<Mma<T, Exact>>(ctx, weights.size, [&](int layer) {
      const auto given = [&](const Tensors& list) { return list[layer].numel() ? list[layer].param() : Param{}; };
      const Weights view = weight(layer).view(weights[layer].param(), flipped[layer]);
      const ChannelAffine affine{given(bias), given(mean), given(variance), given(gamma), given(beta), eps[layer]};
      return pack_job<Mma<T, Exact>>(view, affine, packed[layer].data<char>());
    });
#endif
  }
};

inline Units forward_conv_units(jsparse_device device) {
  Units units = conv_units(device);
  if (device == JSPARSE_CPU) units.push_back({kBfloat16, {false}});
  for (const Unit& unit : Units(units)) units.push_back(with_gelu(unit));
  return units;
}

JS_OPERATIONS(forward_conv_units, ConvOp, PackWeightsOp)

}  // namespace jsparse
