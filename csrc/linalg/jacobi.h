// The SVD of one matrix of any size, by a crew of threads. A wide matrix is transposed first.
//
// A crew has `size` threads in `groups` of `lanes`. Each group rotates one pair of columns at a time, and the pairs
// of a round are disjoint. A thread knows its `rank`, `group` and `lane`, and has:
//
//   Sum            the type in which it adds
//   sum(value)     over its group
//   max(value)     of a uint32, over the crew
//   sync()         a barrier for the crew
#pragma once

#include "core/numbers.h"
#include "linalg/rotation.h"

namespace jsparse {

// The work memory of one matrix: for each column, that of A and then that of V, in whole packs and padded with zeros.
// Three more numbers per column follow.
template <class T>
struct JacobiLayout {
  static constexpr int kPack = 16 / sizeof(T);

  int m, n;  // m >= n
  int a_packs, packs, stride;

  // The stride is an odd multiple of `lanes`, so that groups on consecutive columns use different memory banks.
  JacobiLayout(int rows, int columns, int lanes)
      : m(greater(rows, columns)),
        n(lesser(rows, columns)),
        a_packs(ceil_div(m, kPack)),
        packs(a_packs + ceil_div(n, kPack)),
        stride((ceil_div(packs, lanes) | 1) * lanes * kPack) {}

  JS_INLINE int64_t size() const { return int64_t(n) * stride + round_up(3 * n, kPack); }
};

template <class T, class Crew>
class JacobiSvd {
 public:
  JS_DEVICE JacobiSvd(const Crew& crew, const JacobiLayout<T>& layout, T* work)
      : crew_(crew), layout_(layout), work_(work), squares_(column(layout.n)), spare_(squares_ + layout.n) {}

  JS_DEVICE void run(const T* a, const Factors<T>& out, int64_t index) const {
    const int m = layout_.m, n = layout_.n;
    const bool wide = out.rows < out.columns;
    const uint32_t largest = read(a + index * m * n, wide);
    const bool finite = largest != J::kInfinite;
    for (int sweep = 0; finite && sweep < J::kMaxSweeps && rotate_all();) ++sweep;
    if (finite) normalize(wide);
    T *left = (wide ? out.v : out.u) + index * m * n, *right = (wide ? out.u : out.v) + index * n * n;
    for (uint32_t e = crew_.rank; e < uint32_t(m * n); e += crew_.size) left[e] = finite ? ranked(e % n)[e / n] : NAN;
    for (uint32_t e = crew_.rank; e < uint32_t(n * n); e += crew_.size)
      right[e] = finite ? ranked(e % n)[layout_.a_packs * kPack + e / n] : NAN;
    for (int j = crew_.rank; j < n; j += crew_.size)
      out.s[index * n + j] = finite ? root(squares_[by_size(j)]) * J::scale(largest, -1) : NAN;
    crew_.sync();
  }

 private:
  using J = Jacobi<T>;
  using Sum = typename Crew::Sum;
  static constexpr int kPack = JacobiLayout<T>::kPack;

  JS_DEVICE T* column(int j) const { return work_ + int64_t(j) * layout_.stride; }
  JS_DEVICE int by_size(int place) const { return int(spare_[layout_.n + place]); }
  JS_DEVICE T* ranked(int place) const { return column(by_size(place)); }

  // Returns the largest exponent.
  JS_DEVICE uint32_t read(const T* a, bool wide) const {
    const uint32_t m = layout_.m, n = layout_.n, width = wide ? m : n;
    uint32_t largest = 0;
    for (uint32_t e = crew_.rank; e < m * n; e += crew_.size) largest = greater(largest, J::exponent(a[e]));
    largest = crew_.max(largest);
    for (uint32_t e = crew_.rank; e < m * n; e += crew_.size)
      column(wide ? e / width : e % width)[wide ? e % width : e / width] = a[e] * J::scale(largest);
    for (int j = crew_.group; j < layout_.n; j += crew_.groups)
      for (int i = layout_.m + crew_.lane; i < layout_.packs * kPack; i += crew_.lanes)
        column(j)[i] = i == layout_.a_packs * kPack + j;
    crew_.sync();
    return largest;
  }

  // x . x, y . y and x . y over some packs, by a group. Short runs are added with Kahan's compensation, so the error
  // doesn't grow with the columns' length.
  JS_DEVICE Array<T, 3> products(const T* x, const T* y, int packs) const {
    constexpr int kRun = 16;
    Sum totals[3] = {}, excess[3] = {};
    for (int i = crew_.lane; i < packs;) {
      Sum sums[3][kPack] = {};
      for (const int end = lesser(packs, i + kRun * crew_.lanes); i < end; i += crew_.lanes) {
        const Pack<T, kPack> p = load<kPack>(x + i * kPack), q = load<kPack>(y + i * kPack);
        JS_LANES
        for (int e = 0; e < kPack; ++e) {
          const Sum a = p.at[e], b = q.at[e];
          sums[0][e] += a * a, sums[1][e] += b * b, sums[2][e] += a * b;
        }
      }
      JS_UNROLL
      for (int s = 0; s < 3; ++s) {
        JS_UNROLL
        for (int e = 1; e < kPack; ++e) sums[s][0] += sums[s][e];
        const Sum term = sums[s][0] - excess[s], total = totals[s] + term;
        excess[s] = total - totals[s] - term, totals[s] = total;
      }
    }
    return {T(crew_.sum(totals[0])), T(crew_.sum(totals[1])), T(crew_.sum(totals[2]))};
  }

  // One sweep, in which every two columns meet as in a round-robin tournament. Returns whether another is needed.
  JS_DEVICE bool rotate_all() const {
    const int n = layout_.n, ring = (n - 1) | 1;
    const T tolerance = J::kEpsilon * (sizeof(Sum) > sizeof(T) ? 1 : 2);
    bool again = false;
    for (int round = 0; round < ring; ++round) {
      for (int pair = crew_.group; pair < n / 2; pair += crew_.groups) {
        const int step = pair + n % 2, up = round + step, down = round - step;
        T *x = column(up < ring ? up : up - ring), *y = column(!step ? ring : down < 0 ? down + ring : down);
        const Array<T, 3> sums = products(x, y, layout_.a_packs);
        const Rotation<T> turn(sums[0], sums[1], sums[2], tolerance, true);
        again |= turn.large;
        for (int i = crew_.lane; turn.needed && i < layout_.packs; i += crew_.lanes) {
          Pack<T, kPack> p = load<kPack>(x + i * kPack), q = load<kPack>(y + i * kPack);
          JS_LANES
          for (int e = 0; e < kPack; ++e) turn.apply(p.at[e], q.at[e]);
          store<kPack>(x + i * kPack, p), store<kPack>(y + i * kPack, q);
        }
      }
      crew_.sync();
    }
    return crew_.max(again);
  }

  // Turns the columns into those of U and V, and ranks them by length.
  JS_DEVICE void normalize(bool wide) const {
    const int n = layout_.n, v_at = layout_.a_packs * kPack;
    for (int j = crew_.group; j < n; j += crew_.groups) {
      T *a = column(j), *v = a + v_at;
      const T aa = products(a, a, layout_.a_packs)[0], vv = products(v, v, layout_.packs - layout_.a_packs)[0];
      if (!crew_.lane) squares_[j] = ratio(aa, vv), spare_[j] = vv;
    }
    crew_.sync();
    for (int j = crew_.rank; j < n; j += crew_.size) {
      int place = 0;
      for (int i = 0; i < n; ++i) place += squares_[i] > squares_[j] || (squares_[i] == squares_[j] && i < j);
      spare_[n + place] = j;
      // The largest entry of each column of the result's v is positive.
      const T* signing = column(j) + (wide ? 0 : v_at);
      T largest = 0;
      for (int i = 0; i < (wide ? layout_.m : n); ++i)
        largest = magnitude(signing[i]) > magnitude(largest) ? signing[i] : largest;
      spare_[j] = (largest < 0 ? -1 : 1) * inverse_root(spare_[j]);
    }
    crew_.sync();
    for (int j = crew_.group; j < n; j += crew_.groups) {
      const T for_v = spare_[j], for_a = squares_[j] > J::kShort ? ratio(for_v, root(squares_[j])) : 0;
      for (int i = crew_.lane; i < v_at + n; i += crew_.lanes) column(j)[i] *= i < v_at ? for_a : for_v;
    }
    crew_.sync();
    for (int place = 0; place < n; ++place)
      if (squares_[by_size(place)] <= J::kShort) complete(place);
  }

  // Fills a column of zeros with a unit vector that is orthogonal to those before it: the axis that they leave the
  // most of, less its projection on them.
  JS_DEVICE void complete(int place) const {
    const int m = layout_.m;
    T* target = ranked(place);
    uint32_t most = 0, axis = 0;
    for (int i = crew_.rank; i < m; i += crew_.size) {
      T rest = 1;
      for (int j = 0; j < place; ++j) rest -= ranked(j)[i] * ranked(j)[i];
      const uint32_t bits = ordered_bits(float(rest));
      if (bits > most) most = bits, axis = i;
    }
    axis = ~crew_.max(crew_.max(most) == most ? ~axis : 0);
    if (!crew_.rank) target[axis] = 1;
    crew_.sync();
    for (int pass = 0; pass < 2; ++pass) {
      for (int j = crew_.group; j < place; j += crew_.groups) {
        const T along = products(ranked(j), target, layout_.a_packs)[2];
        if (!crew_.lane) spare_[j] = along;
      }
      crew_.sync();
      for (int i = crew_.rank; i < m; i += crew_.size) {
        Sum value = target[i];
        for (int j = 0; j < place; ++j) value -= Sum(spare_[j]) * ranked(j)[i];
        target[i] = T(value);
      }
      crew_.sync();
    }
    const T factor = inverse_root(products(target, target, layout_.a_packs)[0]);
    crew_.sync();
    for (int i = crew_.rank; i < m; i += crew_.size) target[i] *= factor;
    crew_.sync();
  }

  const Crew crew_;
  const JacobiLayout<T> layout_;
  T *work_, *squares_, *spare_;  // spare_ has a number per column, and then the columns by size
};

}  // namespace jsparse
