// Convolution of 8-bit features and weights, with exact sums in int32. See conv/conv.h and int8/rescale.h.
#include "conv/conv_inputs.h"
#include "int8/rescale_inputs.h"
#ifdef __CUDACC__
#include "int8/conv.cuh"
#else
#include "int8/conv_cpu.h"
#endif

namespace jsparse {

// The arguments that "conv" has too mean the same. `packed` is what "pack_int8_weights" made of the same weight.
struct ConvInt8Op : Definition {
  static constexpr const char* kName = "conv_int8";
  static constexpr int kMostTerms = INT32_MAX / (128 * 128);
  Size sources, channels = kChannelCount, more_channels;
  Tensor x = input("x", Dtype::kInt8, {sources, channels});
  WeightInputs weight{input("weight", Dtype::kInt8), false};
  Tensors map = inputs("map", kInt32);
  int targets = integer("targets", kCount);
  RescaleInputs epilogue{*this};
  Tensor rest = optional("rest", Dtype::kInt8, {sources, more_channels}), packed = optional("packed", kInt32);
  Output y = output("y");

  Unit infer() {
    weight.check(*this, int64_t(channels) + more_channels);
    require(weight.taps() * weight.inputs() <= kMostTerms, "up to 131071 taps times inputs, so that sums fit int32");
    weight.check_packed(*this, packed, Dtype::kInt8);
    check_map(*this, map, weight.taps(), sources, targets);
    y.make(epilogue.dtype, {targets, weight.outputs()}), epilogue.check(*this, y);
    return {Dtype::kNone, {epilogue.into(y).has_only_codes()}};
  }

  template <bool OnlyCodes>
  void run(Context& ctx) {
    const Weights weights = weight.view(weight.values.param(), false);
    const Features<int8_t> features{x.data<int8_t>(), sources, rest.numel() ? rest.data<int8_t>() : nullptr, channels};
#ifdef __CUDACC__
    conv_int8<OnlyCodes>(ctx, tiles_of(map, weights.taps, targets), features, weights, epilogue.into(y),
                         packed.data<char>());
#else
    conv_int8<OnlyCodes>(ctx, pair_lists(map, weights.taps, targets), features, weights, epilogue.into(y));
#endif
  }
};

struct PackInt8WeightsOp : Definition {
  static constexpr const char* kName = "pack_int8_weights";
  Tensors weights = inputs("weight", Dtype::kInt8);
  Outputs packed = outputs("packed", weights.size);

  WeightInputs weight(int layer) const { return {weights[layer], false}; }

  Unit infer() {
    require(on_gpu(), "a GPU");
    for (int layer = 0; layer < weights.size; ++layer) {
      weight(layer).check(*this, int(weight(layer).inputs()));
      packed[layer].make(kInt32, {weight(layer).packed_size(*this, Dtype::kInt8)});
    }
    return {Dtype::kNone, {true}};
  }

  template <bool>
  void run([[maybe_unused]] Context& ctx) {
#ifdef __CUDACC__
    pack_layers<Int8Mma>(ctx, weights.size, [&](int layer) {
      return pack_job<Int8Mma>(weight(layer).view(weights[layer].param(), false), {}, packed[layer].data<char>());
    });
#endif
  }
};

inline Units conv_int8_units(jsparse_device) { return {{Dtype::kNone, {false}}, {Dtype::kNone, {true}}}; }

JS_OPERATIONS(conv_int8_units, ConvInt8Op, PackInt8WeightsOp)

}  // namespace jsparse
