// Moving values between rows and channels, through a neighbour table. Wide rows have one part of `channels` for each
// tap, and that of tap k is number parts[k].
#pragma once

#include "core/table.h"

namespace jsparse {

constexpr int kMostParts = 16;
using Parts = Array<int, kMostParts>;

// Each part of a wide target row is that tap's source row, or zeros.
template <int V, class T>
void gather_taps(Context& ctx, Table table, Parts parts, const T* x, int channels, T* y) {
  for_each_pack<V>(
      ctx, table.targets, table.taps * channels, JS_LAMBDA(int64_t row, int c) {
        const int tap = c / channels, within = c - tap * channels;
        const int64_t source = table.source(tap, row);
        store<V>(y + (row * table.taps + parts[tap]) * channels + within,
                 source < 0 ? Pack<T, V>{} : load<V>(x + source * channels + within));
      });
}

// The adjoint, for a table in which a target has at most one tap: it gets that part of its wide source row.
template <int V, class T>
void scatter_taps(Context& ctx, Table table, Parts parts, const T* x, int channels, T* y) {
  for_each_pack<V>(
      ctx, table.targets, channels, JS_LAMBDA(int64_t row, int c) {
        Pack<T, V> found{};
        for (int tap = 0; tap < table.taps; ++tap)
          if (const int64_t source = table.source(tap, row); source >= 0)
            found = load<V>(x + (source * table.taps + parts[tap]) * channels + c);
        store<V>(y + row * channels + c, found);
      });
}

}  // namespace jsparse
