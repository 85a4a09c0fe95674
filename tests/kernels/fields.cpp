// The kernels of neural fields, against plain loops and central differences.
#include "fields/field.h"
#include "fields/field_loss.h"
#include "fields_reference.h"
#include "harness.h"
#include "optim/update_rules.h"
#ifdef __CUDACC__
#include "fields/field.cuh"
#include "fields/mlp_grad.cuh"
#endif

constexpr int kRows = 333;

template <class T>
void expect_near(const Numbers& got, const Numbers& wanted, double scale = 1) {
  EXPECT(got.size() == wanted.size());
  for (size_t i = 0; i < got.size(); ++i) EXPECT(is_near<T>(got[i], wanted[i], scale));
}

// Odd multiples of 1/1024, which are never on a kink of the encodings below.
Numbers positions(int n, int margin = 0) {
  Numbers x(n);
  for (double& value : x) value = (2 * (below(512 + 2 * margin) - margin) + 1) / 1024.0;
  return x;
}

// Central differences give float64 no more digits than float32 has.
template <class T>
using Differenced = std::conditional_t<sizeof(T) == 8, float, T>;

template <class T>
void check_activation(Activation kind) {
  Arena ctx;
  Numbers z = eighths(kRows), dy = eighths(kRows), y, dz;
  for (int i = 0; i < kRows; ++i) {
    z[i] += 1 / 16.0;
    y.push_back(plain_activation(kind, z[i])), dz.push_back(dy[i] * plain_slope(kind, z[i]));
  }
  T* result = ctx.scratch<T>(kRows);
  apply_activation<T>(ctx, kind, ctx.upload<T>(z), nullptr, kRows, result);
  expect_near<T>(ctx.download(result, kRows), y);
  apply_activation<T>(ctx, kind, ctx.upload<T>(z), ctx.upload<T>(dy), kRows, result);
  expect_near<Differenced<T>>(ctx.download(result, kRows), dz);
}

Numbers position_slopes(const Plain& plain, const Numbers& x, int dims, const Numbers& dy) {
  Numbers dx;
  for (size_t i = 0; i < x.size(); ++i) {
    const auto moved = [&](double to) {
      Numbers point(x.begin() + i / dims * dims, x.begin() + (i / dims + 1) * dims);
      point[i % dims] = to;
      const Numbers y = plain(point);
      return std::inner_product(y.begin(), y.end(), dy.begin() + i / dims * y.size(), 0.0);
    };
    dx.push_back(slope_of(moved, x[i]));
  }
  return dx;
}

// With 3 frequencies, bins or bands.
Numbers plain_basis(BasisKind kind, const Numbers& p) {
  if (kind == BasisKind::kSphericalHarmonics) {
    const double x = 2 * p[0] - 1, y = 2 * p[1] - 1, z = 2 * p[2] - 1, a = sqrt(0.25 / kPi), b = a * sqrt(3),
                 c = a * sqrt(15);
    return {a,
            -b * y,
            b * z,
            -b * x,
            c * x * y,
            -c * y * z,
            a * sqrt(1.25) * (3 * z * z - 1),
            -c * x * z,
            c * (x * x - y * y) / 2};
  }
  Numbers y;
  for (double x : p) {
    const auto mass_before = [x](double edge) {
      double sum = 0;
      for (int wrap : {-1, 0, 1}) {
        const double u = std::clamp(3 * (edge + wrap - x), -1.0, 1.0);
        sum += 15 / 16.0 * (u - 2 * pow(u, 3) / 3 + pow(u, 5) / 5);
      }
      return sum;
    };
    if (kind == BasisKind::kIdentity) y.push_back(2 * x - 1);
    for (int k = 0; k < 3; ++k) {
      if (kind == BasisKind::kFrequency) y.push_back(sin(ldexp(kPi * x, k))), y.push_back(cos(ldexp(kPi * x, k)));
      if (kind == BasisKind::kTriangleWave) y.push_back(4 * fabs(fmod(ldexp(x, k - 1) + k / 4.0, 1) - 0.5) - 1);
      if (kind == BasisKind::kOneBlob) y.push_back(mass_before((k + 1) / 3.0) - mass_before(k / 3.0));
    }
  }
  return y;
}

template <class T>
void check_basis(BasisKind kind) {
  Arena ctx;
  const Basis basis{kind, 3, kind == BasisKind::kIdentity ? 1 : 3, 2, -1};
  const Plain plain = [=](Numbers p) { return plain_basis(kind, p); };
  const Numbers x = positions(3 * kRows), dy = eighths(kRows * basis.width());
  T* y = ctx.scratch<T>(dy.size());
  Wide<T>* dx = ctx.scratch<Wide<T>>(x.size());
  basis_encode(ctx, basis, ctx.upload<Wide<T>>(x), kRows, y);
  basis_grad(ctx, basis, ctx.upload<Wide<T>>(x), ctx.upload<T>(dy), kRows, dx);
  expect_near<T>(ctx.download(y, dy.size()), encode_all(plain, x, 3));
  expect_near<float>(ctx.download(dx, x.size()), position_slopes(plain, x, 3, dy), 10);
}

// A dense level, a tiled one and a hashed one.
const std::vector<GridLevel> kLevels = {{3, 4, 0, 256}, {7, 8, 256, 27}, {15, 0, 283, 64}};
constexpr int kEntries = 347;

// Calls f(GridEncoding) for 2, 3 or 4 dimensions.
template <class A, class F>
void with_grid(int dims, const GridLevel* levels, const A* table, int count, int features, Interpolation how, F f) {
  if (dims == 2) f(GridEncoding<2, A>{levels, table, count, features, how});
  if (dims == 3) f(GridEncoding<3, A>{levels, table, count, features, how});
  if (dims == 4) f(GridEncoding<4, A>{levels, table, count, features, how});
}

template <class T>
void check_grid(int dims, int features, Interpolation how) {
  using A = Wide<T>;
  Arena ctx;
  const Numbers x = positions(dims * kRows, 20), table = eighths(kEntries * features),
                dy = eighths(kRows * 3 * features);
  T* y = ctx.scratch<T>(dy.size());
  A *dx = ctx.scratch<A>(x.size()), *dtable = ctx.scratch<A>(table.size());
  with_grid(dims, ctx.upload<GridLevel>(kLevels), ctx.upload<A>(table), 3, features, how, [&](auto grid) {
    grid_encode(ctx, grid, ctx.upload<A>(x), kRows, y);
    grid_table_grad(ctx, grid, ctx.upload<A>(x), ctx.upload<T>(dy), kRows, kEntries, dtable);
    grid_position_grad(ctx, grid, ctx.upload<A>(x), ctx.upload<T>(dy), kRows, dx);
  });
  Numbers wanted(table.size());
  for (int row = 0; row < kRows; ++row)
    plain_corners(
        kLevels, {x.begin() + row * dims, x.begin() + (row + 1) * dims}, features, how,
        [&](int column, int place, double weight) { wanted[place] += weight * dy[row * 3 * features + column]; });
  const Plain plain = plain_grid(kLevels, table, features, how);
  expect_near<T>(ctx.download(y, dy.size()), encode_all(plain, x, dims));
  expect_near<A>(ctx.download(dtable, table.size()), wanted);
  expect_near<float>(ctx.download(dx, x.size()), position_slopes(plain, x, dims, dy), 10);
}

template <class T>
void check_loss(LossKind kind) {
  Arena ctx;
  Numbers p = eighths(3 * kRows), t = eighths(3 * kRows), dp;
  for (double& value : p) value += 1.0625;
  double mean = 0;
  for (size_t i = 0; i < p.size(); ++i) {
    const double luminance = 0.299 * p[i / 3 * 3] + 0.587 * p[i / 3 * 3 + 1] + 0.114 * p[i / 3 * 3 + 2];
    const auto loss = [&](double at) {
      const double e = fabs(at - t[i]);
      const double values[] = {e,
                               e / (p[i] + 0.01),
                               e / (fabs(t[i]) + 0.01),
                               e / ((p[i] + fabs(t[i])) / 2 + 0.01),
                               e * e,
                               e * e / (p[i] * p[i] + 0.01),
                               e * e / (luminance * luminance + 0.01),
                               -t[i] * log(at),
                               t[i] * t[i] * (1 / at - 1)};
      return values[int(kind)];
    };
    mean += loss(p[i]) / p.size(), dp.push_back(slope_of(loss, p[i]));
  }
  const FieldLoss<T> loss{kind, ctx.upload<T>(p), ctx.upload<Wide<T>>(t), kRows, 3};
  Wide<T>* got = ctx.scratch<Wide<T>>(1);
  T* grad = ctx.scratch<T>(p.size());
  field_loss(ctx, loss, got), field_loss_grad(ctx, loss, ctx.upload<Wide<T>>(Numbers{3.0 * kRows}), grad);
  expect_near<Wide<T>>(ctx.download(got, 1), {mean});
  expect_near<Differenced<T>>(ctx.download(grad, p.size()), dp);
}

template <class A>
void check_updates() {
  Arena ctx;
  const Numbers w = eighths(kRows), g = eighths(kRows), m = eighths(kRows), v = positions(kRows);
  const Slot<A, 2> slot{ctx.upload<A>(w),
                        ctx.upload<A>(g),
                        {ctx.upload<A>(m), ctx.upload<A>(v)},
                        ctx.scratch<A>(kRows),
                        {ctx.scratch<A>(kRows), ctx.scratch<A>(kRows)}};
  const double norm = 0.75 * v[0] + 0.25 * std::inner_product(g.begin(), g.end(), g.begin(), 0.0);
  Numbers bounded, normed, blended;
  for (int i = 0; i < kRows; ++i) {
    const double lost = 0.25 * w[i] + (w[i] ? copysign(0.125, w[i]) : 0);
    const double correction = sqrt(1 - pow(0.75, 4)) / (1 - pow(0.5, 4));
    const double rate = 0.1 * correction / sqrt(0.75 * v[i] + 0.25 * g[i] * g[i]);
    bounded.push_back(g[i] ? w[i] - correction * lost - std::clamp(rate, 0.05, 0.2) * (m[i] + g[i]) / 2 : w[i]);
    normed.push_back(w[i] - lost - 0.1 * (m[i] + g[i] / sqrt(norm)) / 2), blended.push_back(w[i] + 2 * g[i] - m[i]);
  }
  step<A>(ctx, AdaBound{0.1, 0, 0.5, 0.75, 0, 4, {0.25, 0.125}, true, true}, {slot}, {kRows}, nullptr);
  expect_near<A>(ctx.download(slot.new_value, kRows), bounded);
  novograd_step(ctx, {0.1, 0.5, 0.75, 0, {0.25, 0.125}}, slot, kRows, nullptr);
  expect_near<A>(ctx.download(slot.new_value, kRows), normed);
  blend<A>(ctx, {{slot.value, slot.grad, slot.state[0]}}, {{1, 2, -1}}, kRows, slot.new_value);
  expect_near<A>(ctx.download(slot.new_value, kRows), blended);
}

std::vector<Numbers> random_weights(int columns, int width, int hidden, int outputs) {
  std::vector<Numbers> weights;
  for (int l = 0; l <= hidden; ++l) {
    const int inputs = l ? width : round_up(columns, 16);
    weights.push_back(eighths(inputs * (l < hidden ? width : outputs)));
    for (double& weight : weights[l]) weight /= inputs > 32 ? 4 : 2;
  }
  return weights;
}

#ifdef __CUDACC__
// Within a few roundings to T of the largest value.
template <class T>
void expect_near_largest(const Numbers& got, const Numbers& wanted) {
  double largest = 0;
  for (double value : wanted) largest = greater(largest, fabs(value));
  expect_near<T>(got, wanted, largest);
}

template <class Net>
Net upload_mlp(Arena& ctx, const PlainMlp& plain) {
  Net net;
  for (int l = 0; l < Net::kLayers; ++l) net.weights[l] = ctx.param<float>(plain.weights[l]);
  return net;
}

Numbers repeated(const Numbers& values, int copies) {
  Numbers all;
  while (copies--) all.insert(all.end(), values.begin(), values.end());
  return all;
}

template <class T, int Columns, int Width, int Hidden, int Outputs, Activation Inner,
          Activation Last = Activation::kNone>
void check_mlp(int distinct, int copies = 1) {
  using Net = Mlp<T, round_up(Columns, 16), Width, Hidden, Outputs, Inner, Last>;
  Arena ctx;
  Numbers x = eighths(distinct * Columns), dy = eighths(distinct * Outputs);
  PlainMlp plain(random_weights(Columns, Width, Hidden, Outputs), x, Columns, Inner, Last, dy);
  for (Numbers* values : {&x, &dy, &plain.y, &plain.dx}) *values = repeated(*values, copies);
  for (Numbers& layer : plain.dweights)
    for (double& value : layer) value *= copies;
  const int rows = distinct * copies;
  const Net net = upload_mlp<Net>(ctx, plain);
  T *y = ctx.scratch<T>(dy.size()), *dx = ctx.scratch<T>(x.size());
  mlp_forward(ctx, net, ctx.upload<T>(x), Columns, rows, y);
  expect_near_largest<T>(ctx.download(y, dy.size()), plain.y);
  for (T* wanted : {dx, static_cast<T*>(nullptr)}) {
    Array<Param, Net::kLayers> grads;
    for (int l = 0; l <= Hidden; ++l) grads[l] = ctx.param<float>(plain.weights[l]);
    mlp_backward(ctx, net, ctx.upload<T>(x), Columns, ctx.upload<T>(dy), rows, wanted, grads);
    for (int l = 0; l <= Hidden; ++l)
      expect_near_largest<T>(ctx.download<float>(grads[l], plain.weights[l].size()), plain.dweights[l]);
  }
  expect_near_largest<T>(ctx.download(dx, x.size()), plain.dx);
}

// ReLU's slope jumps, so it gets a network whose sums keep their signs when they are rounded: one hidden layer.
void check_mlps() {
  const int copies = multiprocessors() + 1;  // for more than two tiles in some thread blocks
  for (int rows : {0, 1, 129}) check_mlp<__half, 5, 16, 1, 3, Activation::kRelu>(rows);
  check_mlp<__nv_bfloat16, 48, 64, 1, 20, Activation::kRelu>(kRows);
  check_mlp<__half, 32, 64, 2, 16, Activation::kSilu>(kRows, 2 * copies);
  check_mlp<__half, 70, 128, 3, 21, Activation::kTanh, Activation::kSigmoid>(kRows, copies);
  check_mlp<__nv_bfloat16, 128, 32, 1, 128, Activation::kSine>(kRows);
}
#endif

// A whole field: in one thread for each point, and on the GPU in the fused kernel too.
template <int Inputs>
void check_field(BasisKind kind) {
  constexpr Activation kInner = Activation::kSilu, kLast = Activation::kSigmoid;
  Arena ctx;
  const Numbers x = positions(5 * kRows), table = eighths(2 * kEntries);
  const Basis basis{kind, 3, 3, 1, 0};
  const auto encoding = joined(
      basis,
      GridEncoding<2, float>{ctx.upload<GridLevel>(kLevels), ctx.upload<float>(table), 3, 2, Interpolation::kLinear},
      3);
  const Plain encode = [&, grid = plain_grid(kLevels, table, 2, Interpolation::kLinear)](Numbers p) {
    Numbers y = plain_basis(kind, {p[0], p[1], p[2]});
    for (double value : grid({p[3], p[4]})) y.push_back(value);
    return y;
  };
  const PlainMlp plain(random_weights(encoding.width(), 32, 2, 3), encode_all(encode, x, 5), encoding.width(), kInner,
                       kLast, Numbers(3 * kRows));
  Numbers flat;
  for (const Numbers& layer : plain.weights) flat.insert(flat.end(), layer.begin(), layer.end());
  const float *weights = ctx.upload<float>(flat), *points = ctx.upload<float>(x);
  float* y = ctx.scratch<float>(3 * kRows);
  for_each(
      ctx, kRows, JS_LAMBDA(int64_t i) {
        evaluate_field<Inputs, 32, 2, 3>(encoding, weights, kInner, kLast, points + 5 * i, y + 3 * i);
      });
  expect_near<float>(ctx.download(y, 3 * kRows), plain.y);
#ifdef __CUDACC__
  __half* fused = ctx.scratch<__half>(3 * kRows);
  field_forward(ctx, upload_mlp<Mlp<__half, Inputs, 32, 2, 3, kInner, kLast>>(ctx, plain), encoding, points, 5, kRows,
                fused);
  expect_near<__half>(ctx.download(fused, 3 * kRows), plain.y);
#endif
}

int main() {
  for_each_type([](auto type) {
    using T = decltype(type);
    for (int kind = 0; kind <= int(Activation::kTanh); ++kind) check_activation<T>(Activation(kind));
    for (int kind = 0; kind <= int(BasisKind::kSphericalHarmonics); ++kind) check_basis<T>(BasisKind(kind));
    for (int kind = 0; kind <= int(LossKind::kVariance); ++kind) check_loss<T>(LossKind(kind));
    for (int i = 0; i < 9; ++i) check_grid<T>(2 + i % 3, 1 << (i + i / 3) % 3, Interpolation(i / 3));
  });
  check_updates<float>(), check_updates<double>();
  check_field<16>(BasisKind::kOneBlob), check_field<32>(BasisKind::kFrequency);
#ifdef __CUDACC__
  check_mlps();
#endif
}
