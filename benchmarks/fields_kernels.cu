// Checks and times the GPU kernels of neural fields, without Jittor: a 32-64-64-16 perceptron on 2^22 rows, and each
// kernel of a hash-grid field on 2^18.
//
//   nvcc -O3 -std=c++17 --extended-lambda --expt-relaxed-constexpr --use_fast_math --ftz=false -arch=sm_90
//        -DJSPARSE_SM=90 -Icsrc benchmarks/fields_kernels.cu -o fields_kernels
//
// A result that differs from plain loops is marked WRONG, and the status is 1.
#include <cstdio>
#include <numeric>

#include "../tests/kernels/fields_reference.h"
#include "fields/field.cuh"
#include "fields/field_loss.h"
#include "fields/mlp_grad.cuh"
#include "optim/update_rules.h"
#include "timing.cuh"

constexpr int kInputs = 32, kLevels = 16;
template <int Outputs>
using Net = Mlp<__half, kInputs, 64, 2, Outputs, Activation::kRelu, Activation::kNone>;
constexpr int kPeriod = 1021;  // rows that plain loops compute

bool failed = false;

template <class Got>
const char* verdict(const std::vector<Got>& got, const Numbers& wanted, double tolerance) {
  double error = 0, size = 0;
  for (size_t i = 0; i < wanted.size(); ++i) error += pow(float(got[i]) - wanted[i], 2), size += pow(wanted[i], 2);
  const bool right = error <= tolerance * tolerance * size;
  return failed |= !right, right ? "" : " WRONG";
}

// Uniform from `low` to 1, and repeating after `period` values.
template <class T>
T* noise(int64_t n, float low, int64_t period) {
  T* values = ctx.scratch<T>(n);
  const uint64_t seed = ctx.used;
  for_each(
      ctx, n, JS_LAMBDA(int64_t i) {
        uint64_t bits = seed + i % period;
        for (int round = 0; round < 3; ++round) bits = (bits ^ bits >> 29) * 0x9e3779b97f4a7c15;
        values[i] = T(low + (1 - low) * (bits >> 40) / float(1 << 24));
      });
  return values;
}

template <class T>
Numbers numbers(const T* from, int64_t n) {
  Numbers values;
  for (T value : download(from, n)) values.push_back(float(value));
  return values;
}

// Weights that float16 holds exactly.
std::vector<Numbers> random_weights(int outputs) {
  std::vector<Numbers> weights;
  for (int size : {64 * kInputs, 64 * 64, outputs * 64}) {
    weights.push_back(numbers(noise<__half>(size, -1, size), size));
    for (double& weight : weights.back()) weight /= 4;
  }
  return weights;
}

Array<Param, 3> upload_weights(const std::vector<Numbers>& weights) {
  Array<Param, 3> params;
  for (int l = 0; l < 3; ++l) params[l] = {upload(std::vector<float>(weights[l].begin(), weights[l].end()))};
  return params;
}

void time_perceptron() {
  constexpr int64_t kRows = 1 << 22, kRepeats = kRows / kPeriod, kRest = kRows % kPeriod;
  const std::vector<Numbers> weights = random_weights(16);
  const Net<16> net{upload_weights(weights)};
  const Array<Param, 3> grads = upload_weights(weights);
  const __half *x = noise<__half>(kRows * kInputs, -1, kPeriod * kInputs),
               *dy = noise<__half>(kRows * 16, 0, kPeriod * 16);
  __half *y = ctx.scratch<__half>(kRows * 16), *dx = ctx.scratch<__half>(kRows * kInputs);
  const auto plain = [&](int rows) {
    return PlainMlp(weights, numbers(x, rows * kInputs), kInputs, net.kInner, net.kLast, numbers(dy, rows * 16));
  };
  const PlainMlp period = plain(kPeriod), rest = plain(kRest);
  const int64_t last = (kRepeats - 1) * kPeriod;

  float ms = time_ms([&] { mlp_forward(ctx, net, x, kInputs, kRows, y); });
  std::printf("perceptron forward: %.3f ms%s", ms, verdict(download(y + last * 16, kPeriod * 16), period.y, 2e-3));
  ms = time_ms([&] { mlp_backward<Net<16>, __half>(ctx, net, x, kInputs, dy, kRows, nullptr, grads); });
  std::printf("; weight gradients: %.3f ms", ms);
  for (int l = 0; l < 3; ++l) {
    Numbers wanted = rest.dweights[l];
    for (size_t i = 0; i < wanted.size(); ++i) wanted[i] += kRepeats * period.dweights[l][i];
    std::printf("%s", verdict(download(static_cast<float*>(grads[l].data), wanted.size()), wanted, 1e-2));
  }
  ms = time_ms([&] { mlp_backward(ctx, net, x, kInputs, dy, kRows, dx, grads); });
  // A sum near zero may change its sign when the layer before is rounded, and then so does ReLU's slope.
  std::printf("; with that of the input: %.3f ms%s\n", ms,
              verdict(download(dx + last * kInputs, kPeriod * kInputs), period.dx, 5e-2));
}

void time_field() {
  constexpr int64_t kRows = 1 << 18;
  std::vector<GridLevel> levels;
  uint32_t entries = 0;
  for (uint32_t side = 16; levels.size() < kLevels; entries += levels.back().size, side *= 2)
    levels.push_back({side - 1.0f, side > 64 ? 0 : side, entries, side > 64 ? 1 << 19 : side * side * side});
  const int64_t size = 2 * entries;
  const GridEncoding<3, float> grid{upload(levels), noise<float>(size, -1, size), kLevels, 2, Interpolation::kLinear};
  const std::vector<Numbers> weights = random_weights(3);
  const Net<3> net{upload_weights(weights)};
  const Array<Param, 3> grads = upload_weights(weights);
  const float *x = noise<float>(3 * kRows, 0, 3 * kRows), *scale = upload(std::vector<float>{65536});
  __half *encoded = ctx.scratch<__half>(kRows * kInputs), *dencoded = ctx.scratch<__half>(kRows * kInputs);
  __half *y = ctx.scratch<__half>(3 * kRows), *dy = ctx.scratch<__half>(3 * kRows);
  float *mean = ctx.scratch<float>(1), *dtable = ctx.scratch<float>(size);
  int* overflow = ctx.scratch<int>(1);
  const FieldLoss<__half> loss{LossKind::kL2, y, noise<float>(3 * kRows, -1, 3 * kRows), kRows, 3};
  const Slot<float, 2> slot{grid.table,
                            dtable,
                            {noise<float>(size, -1, size), noise<float>(size, 0, size)},
                            ctx.scratch<float>(size),
                            {ctx.scratch<float>(size), ctx.scratch<float>(size)}};
  const AdaBound adam{1e-2, 0, 0.9, 0.999, 1e-8, 10, {0, 0}, false, true};

  const std::pair<const char*, std::function<void()>> stages[] = {
      {"encoding", [&] { grid_encode(ctx, grid, x, kRows, encoded); }},
      {"network", [&] { mlp_forward(ctx, net, encoded, kInputs, kRows, y); }},
      {"loss", [&] { field_loss(ctx, loss, mean); }},
      {"its gradient", [&] { field_loss_grad(ctx, loss, scale, dy); }},
      {"the network's", [&] { mlp_backward(ctx, net, encoded, kInputs, dy, kRows, dencoded, grads); }},
      {"the table's", [&] { grid_table_grad(ctx, grid, x, dencoded, kRows, entries, dtable); }},
      {"overflow check", [&] { find_overflow(ctx, {Param{dtable}}, {size}, overflow); }},
      {"Adam", [&] { step<float>(ctx, adam, {slot}, {size}, nullptr); }}};
  std::printf("field, ms:");
  for (const auto& [name, run] : stages) std::printf(" %s %.3f;", name, time_ms(run));
  const float whole = time_ms([&] {
    for (const auto& stage : stages) stage.second();
  });

  // The encoding is linear in the table, so these two products are equal.
  const Numbers table = numbers(grid.table, size), features = numbers(encoded, kRows * kInputs);
  const double by_table = std::inner_product(table.begin(), table.end(), numbers(dtable, size).begin(), 0.0);
  const double by_rows =
      std::inner_product(features.begin(), features.end(), numbers(dencoded, kRows * kInputs).begin(), 0.0);
  std::printf("\ntraining step: %.3f ms%s\n", whole, verdict(Numbers{by_table}, {by_rows}, 1e-3));

  // The finest cells are 32 roundings of a float32 position wide.
  const int64_t last = kRows - kPeriod;
  const Numbers inputs =
      encode_all(plain_grid(levels, table, 2, grid.interpolation), numbers(x + 3 * last, 3 * kPeriod), 3);
  const PlainMlp plain(weights, inputs, kInputs, net.kInner, net.kLast, Numbers(3 * kPeriod));
  const auto infer = [&](const char* name, const std::function<void()>& run) {
    fill_bytes(ctx, y, 0xff, 3 * kRows);
    const float ms = time_ms(run);
    std::printf("%s: %.3f ms%s\n", name, ms, verdict(download(y + 3 * last, 3 * kPeriod), plain.y, 2e-2));
  };
  infer("inference", [&] { stages[0].second(), stages[1].second(); });
  infer("fused inference", [&] { field_forward(ctx, net, grid, x, 3, kRows, y); });
}

int main() {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  time_perceptron();
  time_field();
  return failed;
}
