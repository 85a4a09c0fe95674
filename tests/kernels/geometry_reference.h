// Brute-force answers for point geometry, on the host. They share no code with the kernels.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>
#include <vector>

template <class T>
struct HostCloud {
  std::vector<T> points;
  int dims;
  std::vector<int> items;

  int rows() const { return items.size(); }
  const T* at(int row) const { return points.data() + size_t(row) * dims; }
  bool finite(int row) const {
    return std::all_of(at(row), at(row) + dims, [](T value) { return std::isfinite(value); });
  }
};

template <class T>
T squared_distance(const T* a, const T* b, int dims) {
  T sum = 0;
  for (int c = 0; c < dims; ++c) sum = std::fma(a[c] - b[c], a[c] - b[c], sum);
  return sum;
}

// The k nearest rows, padded with -1.
template <class T>
std::vector<int> nearest_rows(const HostCloud<T>& x, const HostCloud<T>& y, int query, int k, T radius, int skipped) {
  std::vector<std::pair<T, int>> found;
  for (int row = 0; row < x.rows() && y.finite(query); ++row) {
    if (x.items[row] != y.items[query] || row == skipped || !x.finite(row)) continue;
    const T distance = squared_distance(x.at(row), y.at(query), x.dims);
    if (std::isinf(radius) || distance < radius * radius) found.emplace_back(distance, row);
  }
  const int count = std::min<int>(k, found.size());
  std::partial_sort(found.begin(), found.begin() + count, found.end());
  std::vector<int> rows(k, -1);
  for (int j = 0; j < count; ++j) rows[j] = found[j].second;
  return rows;
}

template <class T>
std::vector<int> farthest_rows(const HostCloud<T>& x, int item, int first, int count) {
  std::vector<T> nearest(x.rows());
  for (int row = 0; row < x.rows(); ++row) nearest[row] = x.items[row] != item ? -3 : x.finite(row) ? INFINITY : -1;
  std::vector<int> rows;
  for (int i = 0; i < count; ++i) {
    const int next = !i && x.finite(first) ? first : std::max_element(nearest.begin(), nearest.end()) - nearest.begin();
    rows.push_back(next), nearest[next] = -2;
    for (int row = 0; row < x.rows(); ++row)
      if (nearest[row] > 0) nearest[row] = std::min(nearest[row], squared_distance(x.at(row), x.at(next), x.dims));
  }
  return rows;
}

// The largest error of an entry of u s v^T relative to s[0], or of u^T u or v^T v, in epsilons of T. It is infinite if
// s isn't descending or anything is NaN.
template <class T>
double svd_error(const T* a, const T* u, const T* s, const T* v, int m, int n) {
  const int k = std::min(m, n);
  double worst = std::is_sorted(s, s + k, std::greater<T>()) && s[k - 1] >= 0 ? 0 : INFINITY;
  const auto note = [&](double error) { worst = error == error ? std::max(worst, std::abs(error)) : INFINITY; };
  for (int i = 0; i < m; ++i)
    for (int j = 0; j < n; ++j) {
      long double rest = a[i * n + j];
      for (int c = 0; c < k; ++c) rest -= static_cast<long double>(u[i * k + c]) * s[c] * v[j * k + c];
      note(rest ? rest / s[0] : 0);
    }
  for (const auto& [factor, rows] : {std::pair{u, m}, std::pair{v, n}})
    for (int i = 0; i < k; ++i)
      for (int j = 0; j <= i; ++j) {
        long double rest = i == j;
        for (int r = 0; r < rows; ++r) rest -= static_cast<long double>(factor[r * k + i]) * factor[r * k + j];
        note(rest);
      }
  return worst / std::numeric_limits<T>::epsilon();
}
