// Rotary positions: turns pairs of each head's channels by angles that grow with the row's coordinates.
//
// With A axes, each axis gets n = size / (2 A) pairs, and pair i turns by coordinate * base^(-i / n). An axis has 2 n
// channels in a run, in which a pair is (i, n + i), or (2 i, 2 i + 1) if `interleaved`. Other channels are copied.
#pragma once

#include "core/numbers.h"
#include "core/parallel.h"

namespace jsparse {

struct Rotary {
  static constexpr int kMostAxes = 4, kMostPairs = 128;
  int axes, pairs, heads, size;  // the first `heads` of a row are turned
  bool interleaved;
  Array<int, kMostAxes> stride;
  Array<double, kMostPairs> turns;  // of each pair, for one cell

  void set_base(double base, bool backwards) {
    for (int i = 0; i < pairs; ++i) turns[i] = std::pow(base, -double(i) / pairs) / (backwards ? -2 : 2) / M_PI;
  }
};

// `sites` has the item and then the axes. Whole turns are dropped in float64, so that far sites lose no digits.
template <class T>
void rotate(Context& ctx, const Rotary& rotary, const int* sites, const T* x, int64_t rows, int channels, T* y) {
  using A = Wide<T>;
  const int turned = rotary.axes * rotary.pairs, workers = rotary.size - turned;  // pairs, then single channels
  for_each(
      ctx, rows * workers, JS_LAMBDA(int64_t i) {
        const int64_t row = i / workers;
        const int worker = i - row * workers, end = rotary.heads * rotary.size;
        const T* from = x + row * channels;
        T* to = y + row * channels;
        for (int c = end + worker; c < channels; c += workers) to[c] = from[c];
        if (worker >= turned) {
          for (int c = turned + worker; c < end; c += rotary.size) to[c] = from[c];
          return;
        }
        const int axis = worker / rotary.pairs, pair = worker % rotary.pairs;
        const double turns = sites[row * (1 + rotary.axes) + 1 + axis] / rotary.stride[axis] * rotary.turns[pair];
        const A angle = A(turns - rint(turns)) * A(2 * M_PI), cosine = std::cos(angle), sine = std::sin(angle);
        const int apart = rotary.interleaved ? 1 : rotary.pairs;
        for (int c = rotary.interleaved ? 2 * worker : worker + axis * rotary.pairs; c < end; c += rotary.size) {
          const A first = A(from[c]), second = A(from[c + apart]);
          to[c] = T(first * cosine - second * sine), to[c + apart] = T(first * sine + second * cosine);
        }
      });
}

}  // namespace jsparse
