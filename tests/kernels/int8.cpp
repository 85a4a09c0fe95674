// The 8-bit kernels against plain loops, bit for bit, at widths that reach every kernel.
#define JSPARSE_MULTIPROCESSORS 4
#include "harness.h"
#include "int8/pool.h"

#ifdef __CUDACC__
#include "conv/make_tiles.cuh"
#include "int8/conv.cuh"
constexpr int kManyRows = 601;  // more tiles than multiprocessors, which the widest kernels need
#else
#include "int8/conv_cpu.h"
constexpr int kManyRows = 301;

// What VNNI's one instruction does, so that any CPU can check the kernel around it.
struct PlainVnni : ByteDot {
  static constexpr int kSpareRows = 0;

  static Sums add(Sums sums, WordVector a, WordVector b) {
    for (int i = 0; i < 4 * kLanes<int>; ++i)
      sums[i / 4] += uint8_t(a[i / 4] >> i % 4 * 8) * int8_t(b[i / 4] >> i % 4 * 8);
    return sums;
  }
};
#endif

enum class Codes { kAny, kPositive, kExtreme };

std::vector<int> codes(int64_t n, Codes kind) {
  std::vector<int> values(n);
  for (int& value : values)
    value = kind == Codes::kAny ? below(256) - 128 : kind == Codes::kPositive ? below(128) : below(2) * 255 - 128;
  return values;
}

std::vector<int> random_table(int taps, int rows, int sources) {
  std::vector<int> table(taps * rows);
  for (int i = 0; i < taps * rows; ++i) table[i] = below(1 + i / rows) < 2 && below(9) ? below(sources) : -1;
  return table;
}

// An epilogue into Y, with a residual of R unless the slope is 1.
template <class Y, class R>
struct Ending {
  std::vector<float> factors;
  std::vector<int> residual;
  Rescale epilogue;

  template <class T>
  static Dtype dtype() {
    return sizeof(T) == 1 ? Dtype::kInt8 : sizeof(T) == 4 ? Dtype::kFloat32 : Dtype::kFloat16;
  }

  Ending(Arena& ctx, int rows, int channels, float size, float slope) : residual(codes(rows * channels, Codes::kAny)) {
    for (int i = 0; i < 3 * channels; ++i) factors.push_back((below(2001) - 1000) / (i < channels ? 9 * size : 999));
    R* added = slope == 1 ? nullptr : ctx.upload<R>(std::vector<float>(residual.begin(), residual.end()));
    epilogue = {ctx.upload<float>(factors),
                {added, dtype<R>()},
                {ctx.scratch<Y>(rows * channels), dtype<Y>()},
                channels,
                slope};
  }

  std::vector<float> results() const {
    return Arena::download<float>(static_cast<Y*>(epilogue.y.data), residual.size());
  }

  float wanted(float value, int row, int c) const {
    const int channels = epilogue.channels;
    value = std::fma(value, factors[c], factors[channels + c]);
    if (epilogue.residual.data) value = std::fma(float(residual[row * channels + c]), factors[2 * channels + c], value);
    if (value < 0) value *= epilogue.slope;
    return float(Y(sizeof(Y) == 1 ? std::nearbyint(std::clamp(value, -127.f, 127.f)) : value));
  }
};

struct Case {
  int rows, taps, inputs, outputs, split;
  Codes kind;
  float slope;
};

template <class Y, class R, class Convolve>
void check_conv(const Case& shape, Convolve convolve) {
  const auto [rows, taps, inputs, outputs, split, kind, slope] = shape;
  const int sources = rows + 3;
  const auto table = random_table(taps, rows, sources), x = codes(sources * inputs, kind);
  const auto w = codes(taps * inputs * outputs, kind == Codes::kPositive ? Codes::kAny : kind);
  Arena ctx;
  const Ending<Y, R> ending(ctx, rows, outputs, 8000 * std::sqrt(float(inputs)), slope);
  const Weights weights{{ctx.upload<int8_t>(w), Dtype::kInt8}, taps, inputs, outputs, false, false};
  Features<int8_t> features{ctx.upload<int8_t>(x), sources};
  if (split) {
    int8_t *first = ctx.scratch<int8_t>(sources * split), *rest = ctx.scratch<int8_t>(sources * (inputs - split));
    split_columns(ctx, features.first, sources, inputs,
                  std::vector<Part<int8_t>>{{first, split}, {rest, inputs - split}});
    features = {first, sources, rest, split};
  }
#ifdef __CUDACC__
  const int64_t tiles = ceil_div(rows, kTileRows);
  int *targets = ctx.scratch<int>(tiles * kTileRows), *steps = ctx.scratch<int>(tiles * (taps + 1));
  int* tile_sources = ctx.scratch<int>(tiles * taps * kTileRows);
  make_tiles(ctx, ctx.upload<int>(table), taps, rows, ctx.upload<int>(tap_groups(std::vector{taps}, 1)), targets, steps,
             tile_sources);
  convolve(ctx, Tiles{targets, steps, tile_sources, taps, rows}, features, weights, ending.epilogue);
#else
  int *pairs = ctx.scratch<int>(2 * taps * rows), *counts = ctx.scratch<int>(taps);
  list_pairs(ctx, ctx.upload<int>(table), taps, rows, pairs, counts);
  convolve(ctx, PairLists{pairs, counts, taps, rows}, features, weights, ending.epilogue);
#endif
  const auto got = ending.results();
  for (int sample = 0; rows && sample < 1000; ++sample) {
    const int row = sample ? below(rows) : rows - 1, output = sample ? below(outputs) : outputs - 1;
    int sum = 0;
    for (int k = 0; k < taps; ++k)
      for (int c = 0, source = table[k * rows + row]; source >= 0 && c < inputs; ++c)
        sum += x[source * inputs + c] * w[weights.index(k, c, output)];
    EXPECT(got[row * outputs + output] == ending.wanted(sum, row, output));
  }
}

template <class Y>
void check_pool_and_rescale(int channels, Pooling kind) {
  constexpr int kRows = 130, kTaps = 40;
  const auto table = random_table(kTaps, kRows, kRows), x = codes(kRows * channels, Codes::kAny);
  Arena ctx;
  const Ending<Y, int8_t> pooled(ctx, kRows, channels, 100, 1), rescaled(ctx, kRows, channels, 100, 0.25);
  int8_t* values = ctx.upload<int8_t>(x);
  pool_int8(ctx, {ctx.upload<int>(table), kTaps, kRows, false}, kind, values, pooled.epilogue);
  rescale(ctx, kRows, {values}, rescaled.epilogue);
  const auto got = pooled.results(), got_rescaled = rescaled.results();
  for (int i = 0; i < kRows * channels; ++i) {
    const int row = i / channels, c = i % channels;
    int sum = 0, most = -128, count = 0;
    for (int k = 0; k < kTaps; ++k)
      if (const int source = table[k * kRows + row]; source >= 0)
        sum += x[source * channels + c], most = greater(most, x[source * channels + c]), ++count;
    const float value = !count ? 0 : kind == Pooling::kMax ? most : kind == Pooling::kMean ? sum * (1.f / count) : sum;
    EXPECT(got[i] == pooled.wanted(value, row, c) && got_rescaled[i] == rescaled.wanted(x[i], row, c));
  }
}

int main() {
  std::vector<Case> cases = {{0, 27, 4, 8, 0, Codes::kAny, 1}, {1, 1, 1, 1, 0, Codes::kAny, 1}};
  cases.push_back({300, 125, 3, 18, 1, Codes::kAny, 0.1});
  for (int outputs : {7, 32, 64}) cases.push_back({217, 27, 64, outputs, 0, Codes::kExtreme, 1});
  for (int outputs : {24, 48, 96, 128, 190, 256}) {
    cases.push_back({kManyRows, 3, 70, outputs, 0, Codes::kPositive, 1});
    cases.push_back({kManyRows, 3, 272, outputs, 96, Codes::kAny, 0});
  }
  cases.push_back({3 * kManyRows, 3, 128, 128, 0, Codes::kExtreme, 0});
  cases.push_back({kManyRows, 11, 80, 120, 0, Codes::kAny, 0});
  cases.push_back({3 * kManyRows, 3, 80, 256, 0, Codes::kAny, 0.5});
#ifdef __CUDACC__
  for (int outputs : {24, 64}) cases.push_back({7 * kManyRows, 3, 32, outputs, 0, Codes::kAny, 0});  // narrow, and many
#endif
  const auto between_layers = [](auto&&... arguments) { conv_int8<true>(arguments...); };
  const auto any = [](auto&&... arguments) { conv_int8<false>(arguments...); };
  for (const Case& shape : cases) {
    check_conv<int8_t, int8_t>(shape, between_layers), check_conv<float, int8_t>(shape, any);
    check_conv<float16, float16>(shape, any), check_conv<int8_t, float>(shape, any);
#ifndef __CUDACC__
    check_conv<int8_t, int8_t>(shape, conv_int8_by<PlainVnni, true>);
#endif
  }
  for (int channels : {3, 20, 48})
    for (Pooling kind : {Pooling::kSum, Pooling::kMean, Pooling::kMax})
      check_pool_and_rescale<int8_t>(channels, kind), check_pool_and_rescale<float>(channels, kind);
}
