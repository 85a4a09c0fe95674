// Encodings joined at compile time, and a whole field evaluated by one thread. Generated source instantiates these.
//
// An encoding has width(), feature(x, column) and pair(x, column, in_step); see Basis.
#pragma once

#include "fields/basis.h"
#include "fields/grid_encoding.h"

namespace jsparse {

// The columns of `left`, and then those of `right`, which reads the inputs from `shift` on.
template <class Left, class Right>
struct Joined {
  Left left;
  Right right;
  int shift;

  JS_INLINE int width() const { return left.width() + right.width(); }

  JS_INLINE float feature(const float* x, int column) const {
    return column < left.width() ? left.feature(x, column) : right.feature(x + shift, column - left.width());
  }

  JS_INLINE Array<float, 2> pair(const float* x, int column, bool in_step) const {
    if (column >= left.width()) return right.pair(x + shift, column - left.width(), in_step);
    Array<float, 2> values = left.pair(x, column, in_step);
    if (column + 1 == left.width()) values[1] = right.feature(x + shift, 0);
    return values;
  }
};

template <class Left, class Right>
JS_INLINE Joined<Left, Right> joined(Left left, Right right, int shift) {
  return {left, right, shift};
}

// Two columns of a network's input: the encoding, followed by ones.
template <class Encoding>
JS_INLINE Array<float, 2> padded_pair(const Encoding& encoding, const float* x, int column, bool in_step) {
  if (column >= encoding.width()) return {{1, 1}};
  Array<float, 2> values = encoding.pair(x, column, in_step);
  if (column + 1 == encoding.width()) values[1] = 1;
  return values;
}

// Returns the weights of the next layer.
JS_INLINE const float* thread_layer(const float* weights, const float* x, int inputs, float* y, int outputs,
                                    Activation activation) {
  for (int o = 0; o < outputs; ++o, weights += inputs) {
    float sum = 0;
    for (int i = 0; i < inputs; ++i) sum += weights[i] * x[i];
    y[o] = activation_at(activation, sum).value;
  }
  return weights;
}

// `weights` holds the [outputs, inputs] matrices in order. `Inputs` is the padded width of the encoding.
template <int Inputs, int Width, int Hidden, int Outputs, class Encoding>
JS_INLINE void evaluate_field(const Encoding& encoding, const float* weights, Activation hidden, Activation last,
                              const float* x, float* y) {
  float values[2][greater(Inputs, Width)];
  for (int column = 0; column < Inputs; column += 2) {
    const Array<float, 2> pair = padded_pair(encoding, x, column, false);
    values[0][column] = pair[0], values[0][column + 1] = pair[1];
  }
  for (int layer = 0; layer < Hidden; ++layer)
    weights = thread_layer(weights, values[layer % 2], layer ? Width : Inputs, values[1 - layer % 2], Width, hidden);
  thread_layer(weights, values[Hidden % 2], Hidden ? Width : Inputs, y, Outputs, last);
}

}  // namespace jsparse
