// Activations and their slopes.
#pragma once

#include "core/elementwise.h"
#include "layers/smooth.h"

namespace jsparse {

enum class Activation {
  kNone,
  kRelu,
  kLeakyRelu,
  kSilu,
  kExponential,
  kSine,
  kSigmoid,
  kSquareplus,
  kSoftplus,
  kTanh,
  kGelu
};

// A function's value and derivative at one point. The compiler drops whichever isn't used.
template <class A>
struct Sloped {
  A value, slope;
};

template <class A>
JS_INLINE Sloped<A> activation_at(Activation kind, A z) {
  constexpr A kSharpness = 10, kLeak = A(0.01), kNormalPeak = A(0.39894228040143267794);
  switch (kind) {
    case Activation::kRelu:
      return {z < 0 ? A(0) : z, A(z > 0)};
    case Activation::kLeakyRelu:
      return {z > 0 ? z : z * kLeak, z > 0 ? A(1) : kLeak};
    case Activation::kSilu:
      return {z * logistic(z), logistic(z) * (1 + z * logistic(-z))};
    case Activation::kExponential:
      return {std::exp(z), std::exp(z)};
    case Activation::kSine:
      return {std::sin(z), std::cos(z)};
    case Activation::kSigmoid:
      return {logistic(z), logistic(z) * logistic(-z)};
    case Activation::kSquareplus: {
      const A u = z * kSharpness, root = std::sqrt(u * u + 4), value = u < 0 ? 2 / (root - u) : (root + u) / 2;
      return {value / kSharpness, value / root};
    }
    case Activation::kSoftplus:
      return {greater(z, A(0)) + std::log1p(std::exp(-std::abs(z) * kSharpness)) / kSharpness,
              logistic(z * kSharpness)};
    case Activation::kTanh:
      return {hyperbolic_tangent(z), 4 * logistic(2 * z) * logistic(-2 * z)};
    case Activation::kGelu:
      return {z * normal_integral(z), normal_integral(z) + z * decay(z * z / 2) * kNormalPeak};
    default:
      return {z, 1};
  }
}

// `Kind` is an Activation, or a constant one.
template <bool Gradient, class Kind>
struct Activated {
  Kind kind;

  template <class A>
  JS_INLINE A operator()(A z, A dy) const {
    return Gradient ? dy * activation_at(kind, z).slope : activation_at(kind, z).value;
  }
};

template <Activation Kind>
using Constant = std::integral_constant<Activation, Kind>;

// The activation of z or, if `dy` isn't null, the gradient of z.
template <class T>
void apply_activation(Context& ctx, Activation kind, const T* z, const T* dy, int64_t n, T* result) {
  const auto apply = [&](auto known) {
    dy ? map_elements(ctx, n, result, Activated<true, decltype(known)>{known}, z, dy)
       : map_elements(ctx, n, result, Activated<false, decltype(known)>{known}, z);
  };
  // The usual ones get loops of their own, which vectorize.
  if (kind == Activation::kRelu) return apply(Constant<Activation::kRelu>{});
  if (kind == Activation::kSilu) return apply(Constant<Activation::kSilu>{});
  if (kind == Activation::kSigmoid) return apply(Constant<Activation::kSigmoid>{});
  if (kind == Activation::kTanh) return apply(Constant<Activation::kTanh>{});
  if (kind == Activation::kGelu) return apply(Constant<Activation::kGelu>{});
  apply(kind);
}

}  // namespace jsparse
