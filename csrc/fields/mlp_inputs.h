// The part of a signature that describes a fused perceptron. Its shape is the variant, so each is built on demand.
#pragma once

#include "layers/activation.h"
#include "registry/definition.h"
#ifdef __CUDACC__
#include "fields/mlp.cuh"
#endif

namespace jsparse {

constexpr Dtypes kHalves = kFloat16 | kBfloat16;

// Each weight is [outputs, inputs].
struct MlpInputs : Definition {
  static constexpr int kMaxColumns = 128, kMaxHidden = 15;
  Tensors weights = inputs("weights", kFloats);
  Activation hidden = choice("hidden", Activation::kGelu), last = choice("last", Activation::kGelu);

  int64_t input_columns() const { return weights[0][1]; }
  int64_t output_columns() const { return weights[greater(weights.size - 1, 0)][0]; }

  // `tag` tells apart units that have the same network.
  Unit checked_unit(Dtype dtype, int tag = 0, int more_tag = 0) const {
    Size in{16, kMaxColumns}, width{16, kMaxColumns}, out{1, kMaxColumns};
    require(on_gpu(), "a GPU");
    require(weights.size >= 2 && weights.size <= kMaxHidden + 1, "1 to 15 hidden layers");
    for (int i = 0; i < weights.size; ++i)
      expect("each weight", weights[i], kFloats, {i + 1 < weights.size ? width : out, i ? width : in});
    require(in % 16 == 0 && !(width & (width - 1)), "inputs in multiples of 16, and a width of 16, 32, 64 or 128");
    return {dtype, {in, width, weights.size - 1, out, int(hidden), int(last), tag, more_tag}};
  }

#ifdef __CUDACC__
  template <class T, int In, int Width, int Hidden, int Out, int Inner, int Last, int... Tags>
  auto network() const {
    Mlp<T, In, Width, Hidden, Out, Activation(Inner), Activation(Last)> net;
    for (int i = 0; i <= Hidden; ++i) net.weights[i] = weights[i].param();
    return net;
  }
#endif
};

}  // namespace jsparse
