// Convolution and its weight gradient against plain loops, at widths that reach every kernel.
#include <numeric>

#define JSPARSE_MULTIPROCESSORS 4
#include "harness.h"

#ifdef __CUDACC__
#include "conv/conv.cuh"
#include "conv/make_tiles.cuh"
#include "conv/weight_grad.cuh"
constexpr int kManyRows = 601;  // more tiles than multiprocessors, which the widest kernels need
#else
#include "conv/conv_cpu.h"
#include "conv/weight_grad_cpu.h"
constexpr int kManyRows = 1301;

// What the instruction for pairs of bfloat16 does, so that any CPU can check the kernel around it.
struct PlainBfloat16Dot : FloatDot {
  using Operand = bfloat16;

  static Sums add(Sums sums, WordVector a, WordVector b) {
    return sums + Sums(a & ~0xffff) * Sums(b & ~0xffff) + Sums(a << 16) * Sums(b << 16);
  }
};

// The same for AMX.
struct PlainBlockDot : BlockDot {
  struct Session {};

  static void multiply(const void* a, const uint32_t* b, int64_t depth, Block& sums) {
    const bfloat16* rows = static_cast<const bfloat16*>(a);
    for (int r = 0; r < kSide; ++r)
      for (int c = 0; c < kSide; ++c) {
        sums[r][c] = 0;
        for (int64_t k = 0; k < 2 * depth; ++k)
          sums[r][c] += float(rows[r * 2 * depth + k]) * same_bits<float>(b[k / 2 * kSide + c] >> k % 2 * 16 << 16);
      }
  }
};
#endif

struct Case {
  int rows, taps, inputs, outputs;
  bool transposed;  // also adds a bias, a residual and a ReLU
};

template <class T, bool Exact, bool Gelu = false>
void check_case(const Case& shape) {
  const auto [rows, taps, inputs, outputs, transposed] = shape;
  const int sources = rows + 3;
  std::vector<int> table(taps * rows);
  for (int i = 0; i < taps * rows; ++i) table[i] = below(1 + i / rows) < 2 && below(9) ? below(sources) : -1;
  const auto x = eighths(sources * inputs), w = eighths(taps * inputs * outputs), dy = eighths(rows * outputs);
  const auto bias = eighths(outputs);

  Arena ctx;
  const int* table_data = ctx.upload<int>(table);
  int *pairs = ctx.scratch<int>(2 * taps * rows), *counts = ctx.scratch<int>(taps);
  list_pairs(ctx, table_data, taps, rows, pairs, counts);
  const PairLists lists{pairs, counts, taps, rows};
  const Weights weights{ctx.param<T>(w), taps, inputs, outputs, transposed, false};
  const Weights grad{ctx.param<T>(w), taps, inputs, outputs, transposed, false};
  const T *x_data = ctx.upload<T>(x), *dy_data = ctx.upload<T>(dy);
  Epilogue<T> epilogue;
  if (transposed) epilogue.bias = ctx.param<T>(bias), epilogue.residual = dy_data, epilogue.slope = 0;
  T* y = ctx.scratch<T>(rows * outputs);
#ifdef __CUDACC__
  const int64_t tiles = ceil_div(rows, kTileRows);
  int *targets = ctx.scratch<int>(tiles * kTileRows), *steps = ctx.scratch<int>(tiles * (taps + 1));
  int* tile_sources = ctx.scratch<int>(tiles * taps * kTileRows);
  make_tiles(ctx, table_data, taps, rows, ctx.upload<int>(tap_groups(&shape.taps, 1)), targets, steps, tile_sources);
  Features<T> features{x_data, sources};
  if (const int split = inputs / 16 * 8; transposed && split) {
    T *first = ctx.scratch<T>(sources * split), *rest = ctx.scratch<T>(sources * (inputs - split));
    split_columns(ctx, x_data, sources, inputs, std::vector<Part<T>>{{first, split}, {rest, inputs - split}});
    features = {first, sources, rest, split};
  }
  char* packed = pack_weights<Mma<T, Exact>>(ctx, weights, epilogue);
  for (T* to : {ctx.scratch<T>(rows * outputs), y})  // the first call must leave `packed` as it was
    conv<Exact, Gelu>(ctx, {targets, steps, tile_sources, taps, rows}, features, weights, epilogue, to, packed);
  weight_grad<Exact>(ctx, lists, x_data, sources, dy_data, grad);
#else
  conv<Gelu>(ctx, lists, Features<T>{x_data, sources}, weights, epilogue, y);
  weight_grad(ctx, lists, ctx.upload<Wide<T>>(x), ctx.upload<Wide<T>>(dy), grad);
  if constexpr (std::is_same_v<T, bfloat16>) {
    const auto agrees = [&, outputs = outputs, rows = rows](auto dot) {
      T* paired = ctx.scratch<T>(rows * outputs);
      narrow_conv<decltype(dot), float>(ctx, lists, Features<T>{x_data, sources}, weights,
                                        RowEpilogue<T>(ctx, epilogue, outputs, paired));
      return ctx.download(paired, rows * outputs) == ctx.download(y, rows * outputs);
    };
    EXPECT(agrees(PlainBfloat16Dot{}));
    EXPECT(agrees(PlainBlockDot{}));
  }
#endif

  const auto got = ctx.download(y, rows * outputs), got_grad = ctx.download<T>(grad.values, w.size());
  for (int sample = 0; sample < 300; ++sample) {
    const int tap = below(taps), input = below(inputs), output = sample ? below(outputs) : outputs - 1;
    double sum = 0;
    for (int row = 0; row < rows; ++row)
      if (table[tap * rows + row] >= 0) sum += x[table[tap * rows + row] * inputs + input] * dy[row * outputs + output];
    EXPECT(got_grad[grad.index(tap, input, output)] == sum);
    if (!rows) continue;
    const int row = sample ? below(rows) : rows - 1;
    sum = 0;
    for (int k = 0; k < taps; ++k)
      for (int c = 0, source = table[k * rows + row]; source >= 0 && c < inputs; ++c)
        sum += x[source * inputs + c] * w[weights.index(k, c, output)];
    if (transposed) sum = greater(0.0, sum + bias[output] + dy[row * outputs + output]);
    const double result = got[row * outputs + output];
    EXPECT(Gelu ? is_near<T>(result, sum * std::erfc(-sum / std::sqrt(2)) / 2) : result == double(T(sum)));
  }
}

#ifdef __CUDACC__
// Of 27 taps, the centre is a group alone, and a corner lies in three planes and shares a line with its opposite.
void check_tap_groups() {
  const std::vector<int32_t> cube = tap_groups(std::vector{3, 3, 3}, 3);
  EXPECT(cube[13] == 1 && __builtin_popcount(cube[0]) == 4 && __builtin_popcount(cube[0] & cube[26]) == 1);
  for (const std::vector<int>& size : {std::vector{1}, {2, 2, 2}, {19}, {5, 5, 5}, {3, 3, 3, 3}, {32, 32, 32}}) {
    const std::vector<int32_t> groups = tap_groups(size, size.size());
    for (int32_t bits : groups) EXPECT(bits > 0 && bits >> group_bits(groups.size()) == 0);
  }
}
#endif

int main() {
#ifdef __CUDACC__
  check_tap_groups();
#endif
  std::vector<Case> cases = {{0, 27, 4, 8, false}, {1, 1, 1, 1, false}, {300, 125, 3, 18, true}};
  for (int outputs : {7, 32, 64}) cases.push_back({517, 27, 32, outputs, outputs > 32});
  for (int outputs : {24, 48, 96, 128, 190, 256})
    for (int inputs : {56, 136}) cases.push_back({kManyRows, 3, inputs, outputs, inputs > 56});
  cases.push_back({3 * kManyRows, 3, 56, 128, false});
#ifdef __CUDACC__
  for (int outputs : {24, 64, 96}) cases.push_back({3 * kManyRows, 3, 72, outputs, true});  // several tiles for a block
  for (int outputs : {24, 64}) cases.push_back({7 * kManyRows, 7, 16, outputs, true});      // narrow, with many blocks
  for (int outputs : {128, 256}) cases.push_back({kManyRows, 35, 72, outputs, outputs > 128});
#endif
  for (int outputs : {190, 256}) cases.push_back({2 * kManyRows, 3, 72, outputs, true});
  cases.push_back({kManyRows, 3, 200, 120, false});
  for (const Case& shape : cases) {
    for_each_type([&](auto type) { check_case<decltype(type), false>(shape); });
#ifdef __CUDACC__
    check_case<float, true>(shape);
    check_case<__half, false, JSPARSE_SM >= 90>(shape);
#else
    if (shape.rows < kManyRows) check_case<float, false, true>(shape);
    if (shape.rows <= kManyRows && shape.outputs < 100) check_case<bfloat16, false>(shape);
#endif
  }
}
