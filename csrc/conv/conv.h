// What a convolution computes, on either device:
//
//   y[i] = epilogue(sum over taps k of x[table[k][i]] * W[k])
//
// Forward, input gradient and transposed convolution differ only in the table and in how the weight is read.
// A row's terms are added in tap order, so its bits don't depend on the other rows.
#pragma once

#include "core/numbers.h"

namespace jsparse {

// A view of stored weights as W[tap][input channel][output channel].
struct Weights {
  Param values;
  int taps, inputs, outputs;
  bool transposed;  // each tap is stored as [outputs][inputs]
  bool flipped;     // taps are stored in reverse

  JS_INLINE int64_t index(int tap, int input, int output) const {
    const int64_t within = transposed ? int64_t(output) * inputs + input : int64_t(input) * outputs + output;
    return int64_t(flipped ? taps - 1 - tap : tap) * inputs * outputs + within;
  }
};

// epilogue(v) = activate(norm(v + bias) + residual), where the norm has fixed statistics. Each part is optional.
template <class T>
struct Epilogue {
  Param bias, mean, variance, gamma, beta;
  double eps = 0;
  const T* residual = nullptr;
  Wide<T> slope = 1;

  bool is_affine() const { return bias.data || mean.data; }

  // The bias and the norm of one channel, as v * scale + shift.
  JS_INLINE void affine(int c, Wide<T>& scale, Wide<T>& shift) const {
    using A = Wide<T>;
    scale = mean.data ? gamma.get<A>(c, 1) / A(sqrt(variance.get<A>(c) + A(eps))) : A(1);
    shift = (bias.get<A>(c) - mean.get<A>(c)) * scale + beta.get<A>(c);
  }
};

}  // namespace jsparse
