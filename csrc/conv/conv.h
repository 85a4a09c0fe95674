// What a convolution computes, on either device:
//
//   y[i] = epilogue(sum over taps k of x[table[k][i]] * W[k])
//
// Forward, input gradient and transposed convolution differ only in the table and in how the weight is read.
// A row's terms are added in tap order, so its bits don't depend on the other rows.
#pragma once

#include "core/columns.h"
#include "layers/smooth.h"

namespace jsparse {

// A view of stored weights as W[tap][input channel][output channel].
struct Weights {
  Param values;
  int taps, inputs, outputs;
  bool transposed;  // each tap is stored as [outputs][inputs]
  bool flipped;     // taps are stored in reverse
  // If set, the sizes of a dense layer's kernel. Its weight has those axes last, in place of a first one for the taps.
  Array<uint16_t, 3> window = {};

  JS_INLINE bool is_dense() const { return window[0]; }
  JS_INLINE int64_t input_step() const { return int64_t(transposed ? 1 : outputs) * (is_dense() ? taps : 1); }
  JS_INLINE int64_t output_step() const { return int64_t(transposed ? inputs : 1) * (is_dense() ? taps : 1); }

  JS_INLINE int64_t index(int tap, int input, int output) const {
    return tap_start(flipped ? taps - 1 - tap : tap) + input * input_step() + output * output_step();
  }

  // A dense weight has its last axis fastest, which sites/tap_order.h does only for an even number of taps.
  JS_INLINE int64_t tap_start(int tap) const {
    if (!is_dense()) return int64_t(tap) * inputs * outputs;
    if (taps % 2 == 0) return tap;
    return (tap % window[0] * window[1] + tap / window[0] % window[1]) * window[2] + tap / window[0] / window[1];
  }
};

// norm(v + bias), where the norm has fixed statistics. Each part is optional.
struct ChannelAffine {
  Param bias, mean, variance, gamma, beta;
  double eps = 0;

  JS_INLINE bool is_affine() const { return bias.data || mean.data; }

  // As v * scale + shift.
  template <class A>
  JS_INLINE void of_channel(int c, A& scale, A& shift) const {
    scale = mean.data ? gamma.get<A>(c, 1) / A(sqrt(variance.get<A>(c) + A(eps))) : A(1);
    shift = (bias.get<A>(c) - mean.get<A>(c)) * scale + beta.get<A>(c);
  }
};

// epilogue(v) = activate(norm(v + bias) + residual), and then GELU if a kernel's `Gelu` says so.
template <class T>
struct Epilogue : ChannelAffine {
  const T* residual = nullptr;
  Wide<T> slope = 1;
};

// The rows that a convolution reads. Its channels from `split` on lie in `rest`, if there is that second array.
template <class T>
struct Features {
  const T* first;
  int64_t rows;
  const T* rest = nullptr;
  int split = 0;

  Features joined(Context& ctx, int channels) const {
    if (!rest) return *this;
    T* whole = ctx.scratch<T>(rows * channels);
    const std::initializer_list<Part<const T>> parts{{first, split}, {rest, channels - split}};
    return join_columns(ctx, parts, whole, rows, channels), Features{whole, rows};
  }
};

}  // namespace jsparse
