// Neighbours, sampling and the SVD against brute force, and the gradients built on them against differences.
#include <numeric>

#include "geometry/edges.h"
#include "geometry/fps.h"
#include "geometry/knn.h"
#include "geometry/knn_interpolate.h"
#include "geometry_reference.h"
#include "harness.h"
#include "linalg/kabsch.h"
#include "linalg/normals.h"

using Values = std::vector<double>;

Values gaussian(int64_t n) {
  Values values(n);
  for (double& value : values) value = std::normal_distribution<double>()(generator);
  return values;
}

// Half of the points are on a lattice, which makes ties and repeats, and a few are far away or not finite. Item 1 is
// empty.
template <class T>
HostCloud<T> awkward_cloud(int rows, int dims, int items) {
  HostCloud<T> cloud{{}, dims, {}};
  for (int row = 0; row < rows; ++row) {
    const int kind = below(200), item = below(items);
    for (double value : kind < 100 ? eighths(dims) : gaussian(dims))
      cloud.points.push_back(kind < 20 ? 0.5 : kind < 190 ? value : value * 1e6);
    if (kind > 196) cloud.points.back() = kind == 197 ? NAN : kind == 198 ? -INFINITY : 1e30;
    cloud.items.push_back(item == 1 ? 0 : item);
  }
  return cloud;
}

template <class T>
Cloud<T> upload(Arena& ctx, const HostCloud<T>& cloud, int items) {
  return {ctx.upload<T>(cloud.points), cloud.rows(), cloud.dims, items > 1 ? ctx.upload<int>(cloud.items) : nullptr,
          items};
}

// Without queries, the cloud is searched for its own points.
template <class T>
void check_knn(int rows, int queries, int dims, int items, int k, T radius = INFINITY) {
  Arena ctx;
  const auto x = awkward_cloud<T>(rows, dims, items), y = queries ? awkward_cloud<T>(queries, dims, items) : x;
  const Cloud<T> cloud = upload(ctx, x, items);
  const int size = y.rows() * k;
  int *table = ctx.scratch<int>(size), *firsts = ctx.scratch<int>(y.rows()), *report = ctx.scratch<int>(2);
  knn(ctx, cloud, queries ? upload(ctx, y, items) : cloud, {table, k, radius, false, !queries});
  const auto got = ctx.download<int>(table, size);
  for (int q = 0; q < y.rows(); ++q)
    EXPECT(std::vector<int>(&got[q * k], &got[q * k] + k) == nearest_rows(x, y, q, k, radius, queries ? -1 : q));

  std::vector<int> from, to;
  int full = 0;
  for (int i = 0; i < size; ++i)
    if (got[i] >= 0) from.push_back(i / k), to.push_back(got[i]), full |= i % k == k - 1;
  count_edges(ctx, table, y.rows(), k, firsts, report);
  EXPECT(ctx.download<int>(report, 2) == std::vector<int>({int(to.size()), full}));
  int *asking = ctx.scratch<int>(to.size()), *found = ctx.scratch<int>(to.size());
  list_edges(ctx, table, y.rows(), k, firsts, asking, found);
  EXPECT(ctx.download<int>(asking, to.size()) == from && ctx.download<int>(found, to.size()) == to);
}

template <class T>
void check_cosine(int dims, int k) {
  constexpr int kRows = 203;
  Arena ctx;
  const Values values = gaussian(kRows * dims);
  const HostCloud<T> x{{values.begin(), values.end()}, dims, std::vector<int>(kRows)};
  const auto dot = [&](int a, int b) { return std::inner_product(x.at(a), x.at(a) + dims, x.at(b), 0.0); };
  int* table = ctx.scratch<int>(kRows * k);
  knn(ctx, upload(ctx, x, 1), upload(ctx, x, 1), {table, k, INFINITY, true, false});
  const auto got = ctx.download<int>(table, kRows * k);
  for (int q = 0; q < kRows; ++q) {
    Values cosines;
    for (int row = 0; row < kRows; ++row) cosines.push_back(dot(q, row) / std::sqrt(dot(q, q) * dot(row, row)));
    Values sorted = cosines;
    std::sort(sorted.rbegin(), sorted.rend());
    for (int j = 0; j < k; ++j) EXPECT(is_near<T>(cosines.at(got[q * k + j]), sorted[j]));
  }
}

template <class T>
void check_fps(int rows, int dims, int items, int most) {
  Arena ctx;
  const auto x = awkward_cloud<T>(rows, dims, items);
  std::vector<int> firsts(items), offsets{0}, wanted;
  for (int row = 0; row < rows; ++row) firsts[x.items[row]] = row;
  for (int item = 0; item < items; ++item) {
    const int count = lesser<int>(most, std::count(x.items.begin(), x.items.end(), item));
    for (int row : farthest_rows(x, item, firsts[item], count)) wanted.push_back(row);
    offsets.push_back(wanted.size());
  }
  int* samples = ctx.scratch<int>(wanted.size());
  fps(ctx, upload(ctx, x, items), ctx.upload<int>(firsts), ctx.upload<int>(offsets), samples);
  EXPECT(ctx.download<int>(samples, wanted.size()) == wanted);
}

template <class T>
Factors<T> factors(Arena& ctx, int64_t count, int m, int n) {
  const int k = lesser(m, n);
  return {ctx.scratch<T>(count * m * k), ctx.scratch<T>(count * k), ctx.scratch<T>(count * n * k), count, m, n};
}

// Ten kinds of matrix: full, huge, tiny, graded, rank 1, with zero rows, zero, the identity, small integers, and NaN.
template <class T>
void check_svd(int count, int m, int n) {
  Arena ctx;
  const int k = lesser(m, n);
  std::vector<T> a;
  for (int b = 0; b < count; ++b) {
    const Values g = gaussian(m * n);
    for (int e = 0; e < m * n; ++e) {
      const int i = e / n, j = e % n;
      const double kinds[] = {g[e],
                              g[e] * 1e19,
                              g[e] * 1e-19,
                              g[e] * std::pow(1e-20, double(j) / n),
                              g[i * n] * g[j],
                              i < k / 2 ? g[e] : 0,
                              0,
                              double(i == j),
                              std::round(g[e] / 2),
                              e == m * n / 2 ? NAN : g[e]};
      a.push_back(kinds[b % 10]);
    }
  }
  const Factors<T> f = factors<T>(ctx, count, m, n);
  svd(ctx, ctx.upload<T>(a), f);
  const auto u = ctx.download<T>(f.u, count * m * k), s = ctx.download<T>(f.s, count * k),
             v = ctx.download<T>(f.v, count * n * k);
  for (int b = 0; b < count; ++b) {
    if (b % 10 == 9) {
      EXPECT(std::isnan(u[b * m * k]) && std::isnan(s[b * k]) && std::isnan(v[b * n * k]));
    } else {
      const double error = svd_error(&a[b * m * n], &u[b * m * k], &s[b * k], &v[b * n * k], m, n);
      EXPECT(error < 6 + 2 * std::sqrt(greater(m, n)));
    }
  }
}

double dot(const Values& a, const Values& b) { return std::inner_product(a.begin(), a.end(), b.begin(), 0.0); }

// `grad` must be the gradient of `loss` at `x`.
template <class F>
void expect_gradient(F loss, const Values& x, const Values& grad) {
  constexpr double kStep = 1e-6;
  const Values direction = gaussian(x.size());
  Values ahead = x, behind = x;
  for (size_t i = 0; i < x.size(); ++i) ahead[i] += kStep * direction[i], behind[i] -= kStep * direction[i];
  const double slope = (loss(ahead) - loss(behind)) / (2 * kStep);
  EXPECT(std::abs(slope) > 1e-4 && std::abs(dot(grad, direction) - slope) < 1e-6 * greater(1.0, std::abs(slope)));
}

void check_svd_grad(int m, int n) {
  constexpr int kCount = 3;
  Arena ctx;
  const int k = lesser(m, n);
  const Values a = gaussian(kCount * m * n), du = gaussian(kCount * m * k), ds = gaussian(kCount * k),
               dv = gaussian(kCount * n * k);
  const auto f = factors<double>(ctx, kCount, m, n);
  const auto loss = [&](const Values& at) {
    svd(ctx, ctx.upload<double>(at), f);
    return dot(ctx.download(f.u, du.size()), du) + dot(ctx.download(f.s, ds.size()), ds) +
           dot(ctx.download(f.v, dv.size()), dv);
  };
  loss(a);
  double* da = ctx.scratch<double>(a.size());
  svd_grad(ctx, f, ctx.upload<double>(du), ctx.upload<double>(ds), ctx.upload<double>(dv), da);
  expect_gradient(loss, a, ctx.download(da, a.size()));
}

// The input is x, y and the weights, end to end.
template <int D>
void check_kabsch() {
  constexpr int kCount = 5, kSize = 41, kPairs = kCount * kSize;
  Arena ctx;
  Values input = gaussian(kPairs * (2 * D + 1));
  for (int i = 0; i < kPairs; ++i) input[2 * D * kPairs + i] = 1 + below(8);
  const Values dr = gaussian(kCount * D * D), dt = gaussian(kCount * D);
  double *r = ctx.scratch<double>(dr.size()), *t = ctx.scratch<double>(dt.size());
  double *record = ctx.scratch<double>(kCount * sizeof(Alignment<D>) / 8), *grad = ctx.scratch<double>(input.size());
  const auto pairs = [&](const Values& at) {
    const double* x = ctx.upload<double>(at);
    return PointPairs<double>{x, x + D * kPairs, x + 2 * D * kPairs, kCount, kSize};
  };
  const auto loss = [&](const Values& at) {
    kabsch<D>(ctx, pairs(at), r, t, record);
    return dot(ctx.download(r, dr.size()), dr) + dot(ctx.download(t, dt.size()), dt);
  };
  loss(input);
  kabsch_grad<D>(ctx, pairs(input), record, ctx.upload<double>(dr), ctx.upload<double>(dt), grad, grad + D * kPairs,
                 grad + 2 * D * kPairs);
  expect_gradient(loss, input, ctx.download(grad, input.size()));

  // A quarter turn about the last axis, and a step of 2 along each.
  for (int i = 0; i < kPairs * D; ++i)
    input[D * kPairs + i] = 2 + (i % D == 0 ? -input[i + 1] : i % D == 1 ? input[i - 1] : input[i]);
  loss(input);
  const Values turn = D == 2 ? Values{0, -1, 1, 0} : Values{0, -1, 0, 1, 0, 0, 0, 0, 1}, got = ctx.download(r, D * D);
  for (int e = 0; e < D * D; ++e) EXPECT(is_near<double>(got[e], turn[e]));
  for (double step : ctx.download(t, dt.size())) EXPECT(is_near<double>(step, 2));
}

constexpr int kPoints = 50, kWidth = 6;

// Row i names the points from i on, and odd rows end early.
std::vector<int> sliding_table() {
  std::vector<int> table(kPoints * kWidth);
  for (int e = 0; e < kPoints * kWidth; ++e)
    table[e] = e % (2 * kWidth) == 2 * kWidth - 1 ? -1 : (e / kWidth + e % kWidth) % kPoints;
  return table;
}

Values sum_edges(const Values& edges, int dims) {
  const auto table = sliding_table();
  Values sums(kPoints * dims);
  for (size_t e = 0; e < edges.size(); ++e)
    if (table[e / dims] >= 0) sums[table[e / dims] * dims + e % dims] += edges[e];
  return sums;
}

template <int D>
void check_normals() {
  Arena ctx;
  Values points = gaussian(kPoints * D);
  const Values dnormals = gaussian(kPoints * D);
  double *normals = ctx.scratch<double>(kPoints * D), *s = ctx.scratch<double>(kPoints * D),
         *v = ctx.scratch<double>(kPoints * D * D), *dedges = ctx.scratch<double>(kPoints * kWidth * D);
  const auto near = [&](const Values& at) {
    return Neighbourhoods<D, double>{ctx.upload<double>(at), ctx.upload<int>(sliding_table()), kPoints, kWidth};
  };
  const auto loss = [&](const Values& at) {
    estimate_normals<D>(ctx, near(at), {}, normals, s, v);
    return dot(ctx.download(normals, kPoints * D), dnormals);
  };
  loss(points);
  normals_grad<D>(ctx, near(points), normals, s, v, ctx.upload<double>(dnormals), dedges);
  expect_gradient(loss, points, sum_edges(ctx.download(dedges, kPoints * kWidth * D), D));

  for (int i = 0; i < kPoints; ++i) points[i * D] = 1 - points[i * D + 1];
  loss(points);
  const Values got = ctx.download(normals, kPoints * D);
  for (int e = 0; e < kPoints * D; ++e) EXPECT(is_near<double>(got[e], e % D < 2 ? -std::sqrt(0.5) : 0));
}

// The input is the points and then the queries.
void check_interpolation() {
  constexpr int kEntries = kPoints * kWidth, kSize = kPoints * 3;
  Arena ctx;
  const Values input = gaussian(2 * kSize), dweights = gaussian(kEntries);
  double *weights = ctx.scratch<double>(kEntries), *dedges = ctx.scratch<double>(kEntries * 3),
         *dqueries = ctx.scratch<double>(kSize);
  const auto job = [&](const Values& at) {
    const double* x = ctx.upload<double>(at);
    return InverseDistances<double>{x, x + kSize, ctx.upload<int>(sliding_table()), kPoints, kWidth, 3};
  };
  const auto loss = [&](const Values& at) {
    interpolation_weights(ctx, job(at), weights);
    return dot(ctx.download(weights, kEntries), dweights);
  };
  loss(input);
  const Values got = ctx.download(weights, kEntries);
  const auto weighted = [&](int j) { return got[j] * squared_distance(&input[3 * j], &input[kSize], 3); };
  EXPECT(is_near<double>(dot(got, Values(kEntries, 1)), kPoints) && is_near<double>(weighted(0), weighted(4)));
  interpolation_grad(ctx, job(input), weights, ctx.upload<double>(dweights), dedges, dqueries);
  Values grad = sum_edges(ctx.download(dedges, kEntries * 3), 3);
  for (double value : ctx.download(dqueries, kSize)) grad.push_back(value);
  expect_gradient(loss, input, grad);
}

template <class T>
void check_type() {
  for (int dims : {1, 2, 3, 7}) {
    check_knn<T>(1, 3, dims, 1, 2), check_knn<T>(0, 3, dims, 1, 2), check_knn<T>(333, 0, dims, 4, 32);
    check_knn<T>(2500, 101, dims, 1, 16), check_knn<T>(1100, 37, dims, 3, 300);
    check_knn<T>(700, 61, dims, 3, 130, 0.5), check_knn<T>(40, 90, dims, 30, 33);
    check_fps<T>(1, dims, 1, 1), check_fps<T>(300, dims, 4, 300), check_fps<T>(2500, dims, 1, 60);
  }
  check_knn<T>(40000, 50, 3, 3, 5), check_fps<T>(140000, 3, 1, 12);
  check_cosine<T>(2, 7), check_cosine<T>(37, 40);
  check_svd<T>(300, 3, 3), check_svd<T>(10, 70, 45), check_svd<T>(10, 2000, 9), check_svd<T>(10, 5, 300);
  for (int m : {1, 2, 4, 9, 32})
    for (int n : {1, 2, 3, 9, 32}) check_svd<T>(m * n < 100 ? 50 : 10, m, n);
  check_svd<T>(10, 128, 32), check_svd<T>(10, 127, 2), check_svd<T>(10, 33, 33);
}

int main() {
  check_type<float>(), check_type<double>();
  check_svd_grad(3, 3), check_svd_grad(7, 4), check_svd_grad(2, 5);
  check_kabsch<2>(), check_kabsch<3>(), check_normals<2>(), check_normals<3>(), check_interpolation();
}
