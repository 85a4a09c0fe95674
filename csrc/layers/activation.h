// The activations of neural fields, and their slopes.
#pragma once

#include "core/numbers.h"
#include "core/parallel.h"

namespace jsparse {

enum class Activation { kNone, kRelu, kLeakyRelu, kSilu, kExponential, kSine, kSigmoid, kSquareplus, kSoftplus, kTanh };

// A function's value and derivative at one point. The compiler drops whichever isn't used.
template <class A>
struct Sloped {
  A value, slope;
};

template <class A>
JS_INLINE A logistic(A z) {
  const A small = std::exp(-std::abs(z));
  return (z < 0 ? small : A(1)) / (1 + small);
}

template <class A>
JS_INLINE Sloped<A> activation_at(Activation kind, A z) {
  constexpr A kSharpness = 10, kLeak = A(0.01);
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
      return {std::tanh(z), 4 * logistic(2 * z) * logistic(-2 * z)};
    default:
      return {z, 1};
  }
}

// The activation of z or, if `dy` isn't null, the gradient of z.
template <class T>
void apply_activation(Context& ctx, Activation kind, const T* z, const T* dy, int64_t n, T* result) {
  using A = Wide<T>;
  if (kind == Activation::kRelu && dy)  // the default, in loops that vectorize
    for_each(
        ctx, n, JS_LAMBDA(int64_t i) { result[i] = T(A(dy[i]) * activation_at(Activation::kRelu, A(z[i])).slope); });
  else if (kind == Activation::kRelu)
    for_each(ctx, n, JS_LAMBDA(int64_t i) { result[i] = T(activation_at(Activation::kRelu, A(z[i])).value); });
  else if (dy)
    for_each(ctx, n, JS_LAMBDA(int64_t i) { result[i] = T(A(dy[i]) * activation_at(kind, A(z[i])).slope); });
  else
    for_each(ctx, n, JS_LAMBDA(int64_t i) { result[i] = T(activation_at(kind, A(z[i])).value); });
}

}  // namespace jsparse
