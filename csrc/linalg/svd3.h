// The SVD of a 3 x 3 matrix, in registers and without branches. On the CPU each lane of V is another matrix.
#pragma once

#include "linalg/rotation.h"

namespace jsparse {

template <class V>
struct Triple {
  V x, y, z;

  JS_INLINE V dot(const Triple& b) const {
#ifdef __CUDA_ARCH__
    return fma(z, b.z, fma(x, b.x, y * b.y));  // which product nvcc leaves unfused would depend on the code around it
#else
    return x * b.x + y * b.y + z * b.z;
#endif
  }
  JS_INLINE Triple cross(const Triple& b) const { return {y * b.z - z * b.y, z * b.x - x * b.z, x * b.y - y * b.x}; }
  JS_INLINE Triple operator*(V factor) const { return {x * factor, y * factor, z * factor}; }
  JS_INLINE Triple unit() const { return *this * inverse_root(dot(*this)); }

  template <class Mask>
  JS_INLINE Triple unless(Mask mask, const Triple& b) const {
    return {mask ? b.x : x, mask ? b.y : y, mask ? b.z : z};
  }
};

// Scales nine entries as rotation.h describes, and returns the factor that undoes it. A matrix that isn't finite
// becomes zeros, and gets NaN.
template <class T>
JS_INLINE T prescale3(const T* from, T (&to)[9]) {
  using J = Jacobi<T>;
  uint32_t largest = 0;
  for (int e = 0; e < 9; ++e) largest = greater(largest, J::exponent(from[e]));
  for (int e = 0; e < 9; ++e) to[e] = largest == J::kInfinite ? T(0) : from[e] * J::scale(largest);
  return largest == J::kInfinite ? T(NAN) : J::scale(largest, -1);
}

template <class T, class V = T>
class Svd3 {
 public:
  // Row-major, and NaN wherever `undo` is.
  V u[9], s[3], v[9];

  // `a` and `undo` come from prescale3.
  JS_INLINE Svd3(const V (&a)[9], V undo) {
    const V zero{}, one = zero + 1;
    Column p{{a[0], a[3], a[6]}, {one, zero, zero}, zero}, q{{a[1], a[4], a[7]}, {zero, one, zero}, zero},
        r{{a[2], a[5], a[8]}, {zero, zero, one}, zero};
    Mask active = zero < one;
    for (int sweep = 0; sweep < Jacobi<T>::kMaxSweeps && any(active); ++sweep) {
      const Mask first = rotate(p, q, active), second = rotate(p, r, active);
      active = first | second | rotate(q, r, active);
    }
    p.finish(), q.finish(), r.finish();
    order(p, q), order(q, r), order(p, q);

    const Triple<V> first = p.a.unless(p.square <= Jacobi<T>::kShort, {one, zero, zero}).unit();
    const Triple<V> across =
        Triple<V>{-first.y, first.x, zero}.unless(magnitude(first.z) > magnitude(first.x), {zero, first.z, -first.y});
    const Triple<V> second = q.a.unless(q.square <= Jacobi<T>::kShort, across).unit();
    const Triple<V> normal = first.cross(second).unit();
    const V valid = undo == undo ? one : undo;
    put(0, first, p, undo, valid), put(1, second, q, undo, valid);
    put(2, normal * (normal.dot(r.a) < 0 ? -one : one), r, undo, valid);
  }

 private:
  using Mask = typename Rotation<T, V>::Mask;

  struct Column {
    Triple<V> a, v;
    V square;

    // Removes the drift in the length of v, and makes its largest entry positive.
    JS_INLINE void finish() {
      V largest = magnitude(v.y) > magnitude(v.x) ? v.y : v.x;
      largest = magnitude(v.z) > magnitude(largest) ? v.z : largest;
      const V inverse = inverse_root(v.dot(v)), factor = largest < 0 ? -inverse : inverse;
      a = a * factor, v = v * factor, square = a.dot(a);
    }
  };

  static JS_INLINE bool any(Mask mask) {
    if constexpr (std::is_floating_point_v<V>) {
      return mask;
    } else {
      for (size_t i = 1; i < sizeof(V) / sizeof(T); ++i) mask[0] |= mask[i];
      return mask[0];
    }
  }

  static JS_INLINE Mask rotate(Column& p, Column& q, Mask active) {
    const Rotation<T, V, true> turn(p.a.dot(p.a), q.a.dot(q.a), p.a.dot(q.a), 2 * Jacobi<T>::kEpsilon, active);
    turn.apply(p.a.x, q.a.x), turn.apply(p.a.y, q.a.y), turn.apply(p.a.z, q.a.z);
    turn.apply(p.v.x, q.v.x), turn.apply(p.v.y, q.v.y), turn.apply(p.v.z, q.v.z);
    return turn.large;
  }

  static JS_INLINE void order(Column& p, Column& q) {
    const Mask swap = p.square < q.square;
    const Column larger{p.a.unless(swap, q.a), p.v.unless(swap, q.v), swap ? q.square : p.square};
    q = {q.a.unless(swap, p.a), q.v.unless(swap, p.v), swap ? p.square : q.square}, p = larger;
  }

  JS_INLINE void put(int j, const Triple<V>& left, const Column& column, V undo, V valid) {
    u[j] = left.x * valid, u[3 + j] = left.y * valid, u[6 + j] = left.z * valid;
    v[j] = column.v.x * valid, v[3 + j] = column.v.y * valid, v[6 + j] = column.v.z * valid;
    s[j] = root(column.square) * undo;
  }
};

}  // namespace jsparse
