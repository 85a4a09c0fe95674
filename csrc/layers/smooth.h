// The functions behind the smooth activations. On the CPU, the C library's float32 versions are calls that stop a loop
// from vectorizing, so there they are polynomials, which are as exact.
#pragma once

#include "core/numbers.h"

namespace jsparse {

// exp(-x), for x >= 0.
template <class A>
JS_INLINE A decay(A x) {
  return std::exp(-x);
}

template <class A>
JS_INLINE A hyperbolic_tangent(A z) {
  return std::tanh(z);
}

// The standard normal distribution's integral up to z.
template <class A>
JS_INLINE A normal_integral(A z) {
  return std::erfc(z * A(-0.70710678118654752440)) / 2;
}

// The coefficients are from the lowest power up.
template <class... Higher>
JS_INLINE float polynomial(float x, float lowest, Higher... higher) {
  if constexpr (sizeof...(Higher))
    return lowest + x * polynomial(x, higher...);
  else
    return lowest;
}

#ifndef __CUDACC__
// exp(-x) = 2^-n * exp(r), with r = n ln 2 - x no larger than ln 2 / 2.
JS_INLINE float decay(float x) {
  constexpr float kRounder = 0x1.8p23f;  // adding it leaves the nearest integer in the low bits
  constexpr float kLog2E = 1.44269504f, kLn2High = 0.693359375f, kLn2Low = -2.12194440e-4f, kVanishes = 105;
  constexpr uint32_t kHeadroom = 64;  // keeps the power normal when the result isn't
  x = x > kVanishes ? kVanishes : x;
  const float shifted = x * kLog2E + kRounder, n = shifted - kRounder, r = n * kLn2High - x + n * kLn2Low;
  const uint32_t exponent = 127 + kHeadroom - (same_bits<uint32_t>(shifted) - same_bits<uint32_t>(kRounder));
  const float taylor = polynomial(r, 1, 1, 1.f / 2, 1.f / 6, 1.f / 24, 1.f / 120, 1.f / 720, 1.f / 5040);
  return taylor * same_bits<float>(exponent << 23) * 0x1p-64f;
}

// Near zero the quotient would lose digits, and the series takes its place.
JS_INLINE float hyperbolic_tangent(float z) {
  const float small = decay(2 * std::abs(z)), quotient = std::copysign((1 - small) / (1 + small), z);
  const float series = z * polynomial(z * z, 1, -1.f / 3, 2.f / 15, -17.f / 315, 62.f / 2835);
  return std::abs(z) < 0.3f ? series : quotient;
}

#endif

// The tail beyond a is exp(-a^2 / 2) * t * P(t), with t = 1 / (1 + a / 3). P is a least-squares fit for a up to 15,
// whose relative error is below 1e-7.
JS_INLINE float fitted_normal_integral(float z) {
  const float t = 3 / (3 + std::abs(z));
  const float tail = decay(z * z / 2) * t *
                     polynomial(t, 0.132956132f, 0.133555934f, 0.112534516f, 0.11955893f, -0.0527977757f, 0.218542323f,
                                -0.271301717f, 0.129796401f, -0.0228447244f);
  return z < 0 ? tail : 1 - tail;
}

#ifndef __CUDACC__
JS_INLINE float normal_integral(float z) { return fitted_normal_integral(z); }
#endif

// For a convolution's epilogue, where the many instructions of a GPU's erfc would cost as much as a pass of their own.
JS_INLINE float epilogue_gelu(float z) { return z * fitted_normal_integral(z); }
JS_INLINE double epilogue_gelu(double z) { return z * normal_integral(z); }

template <class A>
JS_INLINE A logistic(A z) {
  const A small = decay(std::abs(z));
  return (z < 0 ? small : A(1)) / (1 + small);
}

}  // namespace jsparse
