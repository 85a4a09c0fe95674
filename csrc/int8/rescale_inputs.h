// The part of a signature that describes an epilogue: see int8/rescale.h.
#pragma once

#include "int8/rescale.h"
#include "registry/common.h"

namespace jsparse {

constexpr Dtypes kCodesOrFloats = Dtype::kInt8 | kFloat32 | kFloat16 | kBfloat16;

inline CodesOrFloats codes_or_floats(const Tensor& tensor) {
  return tensor ? CodesOrFloats{tensor.data(), tensor.dtype()} : CodesOrFloats{};
}

struct RescaleInputs {
  Size channels = kChannelCount;
  Tensor factors, residual;
  double slope;
  Dtype dtype;

  explicit RescaleInputs(Definition& op)
      : factors(op.input("factors", kFloat32, {3, channels})),
        residual(op.optional("residual", kCodesOrFloats)),
        slope(op.real("slope", {}, 1)),
        dtype(op.dtype("dtype", kCodesOrFloats)) {}

  // Once `y` is made. The factors may be allowed to `repeat` along its last axis.
  void check(const Definition& op, const Output& y, bool repeat = false) const {
    const int64_t last = y[greater(y.rank() - 1, 0)];
    op.require(y.rank() && (repeat ? last % channels == 0 : last == channels),
               "factors for each channel of its result");
    op.require(!residual || residual.numel() == y.numel(), "a residual of the size of its result");
  }

  Rescale into(const Output& y) const {
    return {factors.data<float>(), codes_or_floats(residual), codes_or_floats(y), channels, float(slope)};
  }
};

}  // namespace jsparse
