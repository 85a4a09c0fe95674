// Grids and perceptrons as plain loops in float64, for the programs that check and time their kernels.
#pragma once

#include <functional>
#include <numeric>
#include <vector>

#include "fields/field.h"

using namespace jsparse;

using Numbers = std::vector<double>;

template <class F>
double slope_of(F f, double z) {
  return (8 * (f(z + 1e-5) - f(z - 1e-5)) - f(z + 2e-5) + f(z - 2e-5)) / 12e-5;
}

inline double plain_activation(Activation kind, double z) {
  const double values[] = {z,
                           std::max(z, 0.0),
                           std::max(z, z / 100),
                           z / (1 + exp(-z)),
                           exp(z),
                           sin(z),
                           1 / (1 + exp(-z)),
                           (10 * z + sqrt(100 * z * z + 4)) / 20,
                           log(1 + exp(10 * z)) / 10,
                           tanh(z)};
  return values[int(kind)];
}

inline double plain_slope(Activation kind, double z) {
  return kind == Activation::kRelu ? z > 0 : slope_of([&](double at) { return plain_activation(kind, at); }, z);
}

// An encoding of one point.
using Plain = std::function<Numbers(Numbers)>;

inline Numbers encode_all(const Plain& plain, const Numbers& x, int dims) {
  Numbers y;
  for (auto at = x.begin(); at != x.end(); at += dims)
    for (double value : plain({at, at + dims})) y.push_back(value);
  return y;
}

// Calls visit(column, place in the table, weight).
template <class F>
void plain_corners(const std::vector<GridLevel>& levels, const Numbers& x, int features, Interpolation how, F visit) {
  const uint32_t primes[] = {1, 2654435761, 805459861, 3674653429};
  for (size_t l = 0; l < levels.size(); ++l)
    for (int corner = 0; corner < 1 << x.size(); ++corner) {
      uint32_t number = 0;
      double weight = 1;
      for (int d = x.size() - 1; d >= 0; --d) {
        const double at = std::clamp(x[d], 0.0, 1.0) * levels[l].scale + 0.5, f = at - floor(at);
        const double upper = how == Interpolation::kNearest  ? 0
                             : how == Interpolation::kLinear ? f
                                                             : 3 * f * f - 2 * f * f * f;
        const uint32_t side = corner >> d & 1, vertex = uint32_t(at) + side;
        number = levels[l].resolution ? number * levels[l].resolution + vertex : number ^ vertex * primes[d];
        weight *= side ? upper : 1 - upper;
      }
      for (int e = 0; e < features; ++e)
        visit(l * features + e, (levels[l].first + number % levels[l].size) * features + e, weight);
    }
}

inline Plain plain_grid(const std::vector<GridLevel>& levels, const Numbers& table, int features, Interpolation how) {
  return [=](Numbers x) {
    Numbers y(levels.size() * features);
    plain_corners(levels, x, features, how,
                  [&](int column, int place, double weight) { y[column] += weight * table[place]; });
    return y;
  };
}

// A perceptron and its gradients, one row at a time.
struct PlainMlp {
  std::vector<int> sizes;
  std::vector<Numbers> weights, dweights;
  Numbers y, dx;

  PlainMlp(const std::vector<Numbers>& layers, const Numbers& x, int columns, Activation inner, Activation last,
           const Numbers& dy)
      : sizes{int(round_up(columns, 16))}, weights(layers) {
    for (const Numbers& layer : layers)
      sizes.push_back(layer.size() / sizes.back()), dweights.emplace_back(layer.size());
    const int hidden = layers.size() - 1, outputs = sizes.back();
    for (size_t row = 0; row < x.size() / columns; ++row) {
      std::vector<Numbers> h{{x.begin() + row * columns, x.begin() + (row + 1) * columns}}, z(hidden + 1);
      h[0].resize(sizes[0], 1), h.resize(hidden + 2);
      for (int l = 0; l <= hidden; ++l)
        for (int o = 0; o < sizes[l + 1]; ++o) {
          z[l].push_back(std::inner_product(h[l].begin(), h[l].end(), weights[l].begin() + o * sizes[l], 0.0));
          h[l + 1].push_back(plain_activation(l < hidden ? inner : last, z[l][o]));
        }
      y.insert(y.end(), h.back().begin(), h.back().end());
      Numbers dh(dy.begin() + row * outputs, dy.begin() + (row + 1) * outputs);
      for (int l = hidden; l >= 0; --l) {
        Numbers before(sizes[l]);
        for (int o = 0; o < sizes[l + 1]; ++o) {
          const double dz = dh[o] * plain_slope(l < hidden ? inner : last, z[l][o]);
          for (int i = 0; i < sizes[l]; ++i)
            dweights[l][o * sizes[l] + i] += dz * h[l][i], before[i] += dz * weights[l][o * sizes[l] + i];
        }
        dh = before;
      }
      dx.insert(dx.end(), dh.begin(), dh.begin() + columns);
    }
  }
};
