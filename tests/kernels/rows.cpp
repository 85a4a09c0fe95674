// The kernels that walk tables, choose rows or work row by row, against plain loops and identities.
#include <numeric>

#include "conv/depthwise.h"
#include "core/columns.h"
#include "harness.h"
#include "layers/pool.h"
#include "layers/row_norm.h"
#include "linalg/spmm.h"
#include "linalg/tridiagonal.h"
#include "sites/curve.h"
#include "sites/dense.h"
#include "sites/neighbours.h"
#include "sites/select.h"
#include "sites/unique.h"

constexpr int kRows = 333, kTaps = 35;

double dot(const std::vector<double>& a, const std::vector<double>& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

// Each of these is linear in x, so y . dy must equal x . dx.
template <class T>
void check_tables(int channels) {
  Arena ctx;
  std::vector<int> rows(kTaps * kRows);
  for (int i = 0; i < kTaps * kRows; ++i) rows[i] = below(3) ? -1 : (i % kRows + 7 * (i / kRows)) % kRows;
  int* inverted = ctx.scratch<int>(rows.size());
  const Table table{ctx.upload<int>(rows), kTaps, kRows, false}, inverse{inverted, kTaps, kRows, false};
  invert(ctx, table.rows, kTaps, kRows, inverted, kRows);
  const int size = kRows * channels;
  const auto x = eighths(size), dy = eighths(size), w = eighths(kTaps * channels);
  const T *x_data = ctx.upload<T>(x), *dy_data = ctx.upload<T>(dy);
  T *y = ctx.scratch<T>(size), *dx = ctx.scratch<T>(size);
  const auto expect_adjoint = [&] {
    const double forward = dot(ctx.download(y, size), dy);
    EXPECT(forward != 0 && is_near<T>(forward, dot(ctx.download(dx, size), x), std::sqrt(size)));
    return forward;
  };
  for (Pooling kind : {Pooling::kSum, Pooling::kMean, Pooling::kMax}) {
    const PoolRecord record{ctx.scratch<int>(kRows), ctx.scratch<int16_t>(size)};
    pool(ctx, table, channels, kind, x_data, y, record);
    pool_grad(ctx, inverse, channels, kind, dy_data, record, dx);
    expect_adjoint();
  }

  Wide<T>*weight = ctx.upload<Wide<T>>(w), *dweight = ctx.scratch<Wide<T>>(w.size());
  depthwise<T>(ctx, table, channels, x_data, weight, nullptr, y);
  depthwise<T>(ctx, inverse, channels, dy_data, weight, nullptr, dx);
  depthwise_weight_grad(ctx, table, channels, x_data, dy_data, dweight);
  EXPECT(is_near<T>(expect_adjoint(), dot(ctx.download(dweight, w.size()), w), std::sqrt(size)));

  take_rows(ctx, x_data, kRows, channels * sizeof(T), table.rows, kRows, y);
  take_rows(ctx, dy_data, kRows, channels * sizeof(T), inverted, kRows, dx);
  expect_adjoint();
}

// Row r has two entries, of which some lie outside the matrix.
template <class T>
void check_spmm(int channels) {
  Arena ctx;
  std::vector<int> rows(2 * kRows), starts(kRows + 1);
  std::vector<double> columns(2 * kRows);
  for (int entry = 0; entry < 2 * kRows; ++entry) rows[entry] = entry / 2, columns[entry] = below(60) - 5;
  for (int row = 0; row <= kRows; ++row) starts[row] = 2 * row;
  const auto weights = eighths(2 * kRows), dy = eighths(kRows * channels);
  int* column_data = ctx.scratch<int>(2 * kRows);
  to_rows(ctx, ctx.upload<T>(columns), 2 * kRows, column_data);
  const Dense<T> x{ctx.upload<T>(eighths(50 * channels)), 50, channels};
  T* y = ctx.scratch<T>(dy.size());
  Wide<T>* dweights = ctx.scratch<Wide<T>>(2 * kRows);
  spmm(ctx, {nullptr, ctx.upload<int>(starts), kRows, 2 * kRows}, column_data, ctx.upload<Wide<T>>(weights), x, y);
  spmm_weight_grad(ctx, ctx.upload<int>(rows), column_data, 2 * kRows, x, {ctx.upload<T>(dy), kRows, channels},
                   dweights);
  const double forward = dot(ctx.download(y, dy.size()), dy);
  EXPECT(forward != 0 && forward == dot(ctx.download(dweights, 2 * kRows), weights));
}

// Normalized rows have a mean square of one, and their gradient is at right angles to them.
template <class T>
void check_row_norm(int channels, bool centred) {
  Arena ctx;
  const int size = kRows * channels;
  auto x = eighths(size);
  for (int row = 0; row < kRows; ++row) x[row * channels] = 2;
  const auto dy = eighths(size);
  const RowNorm<T> norm{kRows,
                        channels,
                        centred,
                        ctx.upload<T>(x),
                        ctx.upload<Wide<T>>(std::vector(channels, 1)),
                        nullptr,
                        ctx.scratch<Wide<T>>(2 * kRows)};
  T *y = ctx.scratch<T>(size), *dx = ctx.scratch<T>(size);
  Wide<T>* dgamma = ctx.scratch<Wide<T>>(channels);
  row_norm(ctx, norm, 0, y);
  row_norm_grad<T>(ctx, norm, ctx.upload<T>(dy), dx, dgamma, nullptr);
  const auto result = ctx.download(y, size);
  EXPECT(is_near<T>(dot(result, result), size) && is_near<T>(dot(result, ctx.download(dx, size)), 0, std::sqrt(size)));
  EXPECT(is_near<T>(dot(ctx.download(dgamma, channels), std::vector(channels, 1.0)), dot(result, dy), std::sqrt(size)));
}

// A full 8 x 8 x 8 cube survives the way to rows and back, and the Hilbert curve crosses it in single steps.
template <class T>
void check_cube() {
  Arena ctx;
  const Grid<4> grid{{-2, 0, 4}, {2, 2, 2}, {8, 8, 8}, 2};
  auto cube = eighths(1024);
  std::fill_n(cube.begin(), 512, 1);
  bool* occupied = ctx.scratch<bool>(512);
  int *cells = ctx.scratch<int>(512), *count = ctx.scratch<int>(1), *sites = ctx.scratch<int>(4 * 512);
  T *dense = ctx.upload<T>(cube), *values = ctx.scratch<T>(1024), *again = ctx.scratch<T>(1024);
  find_occupied(ctx, dense, 1, 2, 512, occupied);
  select_rows(ctx, occupied, 512, cells, count);
  sites_of_cells(ctx, grid, cells, 512, sites);
  from_dense(ctx, grid, sites, 512, dense, values);
  to_dense(ctx, grid, sites, 512, values, 1, again);
  EXPECT(ctx.download(count, 1)[0] == 512 && ctx.download(again, 1024) == cube);

  curve_order<4>(ctx, sites, 512, 1, grid.step, {0, 1, 2}, 3, true, false, cells);
  const auto order = ctx.download<int>(cells, 512), at = ctx.download<int>(sites, 4 * 512);
  for (int i = 1; i < 512; ++i) {
    int distance = 0;
    for (int c = 1; c < 4; ++c) distance += std::abs(at[4 * order[i] + c] - at[4 * order[i - 1] + c]);
    EXPECT(distance == 2);
  }
}

template <class T>
void check_unique() {
  Arena ctx;
  std::vector<int> pairs(2 * kRows);
  for (int& value : pairs) value = below(3) - 1;
  int *inverse = ctx.scratch<int>(kRows), *count = ctx.scratch<int>(1);
  group_equal_rows(ctx, ctx.upload<T>(pairs), kRows, 2, ctx.scratch<int>(kRows), ctx.scratch<int>(kRows + 1), inverse,
                   count);
  const auto places = ctx.download<int>(inverse, kRows);
  for (int row = 0; row < kRows; ++row) EXPECT(places[row] == 3 * pairs[2 * row] + pairs[2 * row + 1] + 4);
}

// The solution has degree -1 in the matrix, so matrix . gradient = -x . dx.
template <class T>
void check_tridiagonal(int m) {
  Arena ctx;
  const std::vector<double> bands[] = {std::vector(m, 1.0), std::vector(m, 0.75), std::vector(m, -1.0)};
  const auto dx = eighths(3 * m);
  const T *lower = ctx.upload<T>(bands[0]), *diagonal = ctx.upload<T>(bands[1]), *upper = ctx.upload<T>(bands[2]);
  T *x = ctx.scratch<T>(3 * m), *adjoint = ctx.scratch<T>(3 * m);
  const Array<T*, 3> grads{{ctx.scratch<T>(m), ctx.scratch<T>(m), ctx.scratch<T>(m)}};
  solve_tridiagonal(ctx, lower, diagonal, upper, m, false, true, ctx.upload<T>(eighths(3 * m)), 3, x);
  solve_tridiagonal(ctx, lower, diagonal, upper, m, true, true, ctx.upload<T>(dx), 3, adjoint);
  tridiagonal_grad(ctx, adjoint, x, m, 3, grads);
  double sum = 0;
  for (int band = 0; band < 3; ++band) sum += dot(ctx.download(grads[band], m), bands[band]);
  EXPECT(is_near<T>(sum, -dot(ctx.download(x, 3 * m), dx)));
}

// At every alignment, neither touches the values around its own.
template <class T>
void check_fill_and_copy(int rows, int columns, int zeros) {
  const int width = columns + zeros, n = rows * width;
  const auto values = eighths(rows * (columns + 1));
  for (int before : {0, 1, 7, 8}) {
    Arena ctx;
    std::vector<double> wanted(before + n + 1, 2);
    T* array = ctx.upload<T>(wanted);
    fill_bytes(ctx, array + before, 0, n), std::fill_n(wanted.begin() + before, n, 0);
    EXPECT(ctx.download(array, wanted.size()) == wanted);
    fill_bytes(ctx, array + before, 0xff, n);
    copy_columns(ctx, ctx.upload<T>(values), columns + 1, array + before, width, rows, columns, zeros);
    for (int row = 0; row < rows; ++row)
      std::copy_n(&values[row * (columns + 1)], columns, &wanted[before + row * width]);
    EXPECT(ctx.download(array, wanted.size()) == wanted);
  }
}

int main() {
  for_each_type([](auto type) {
    using T = decltype(type);
    for (int channels : {3, 12, 48, 272}) {
      check_tables<T>(channels), check_spmm<T>(channels);
      for (bool centred : {false, true}) check_row_norm<T>(channels, centred);
    }
    check_cube<T>();
    for (int rows : {0, 1, 301}) check_fill_and_copy<T>(rows, 19, 0), check_fill_and_copy<T>(rows, 1, 2);
  });
  check_unique<float>(), check_unique<double>(), check_unique<int>(), check_unique<int64_t>();
  for (int m : {1, 40}) check_tridiagonal<float>(m), check_tridiagonal<double>(m);
}
