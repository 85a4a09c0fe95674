// The walk of core/table.h on the CPU.
#pragma once

namespace jsparse {

struct TapWindow {
  const Table& table;
  int64_t target;

  template <class Fetch, class Use>
  JS_INLINE void each(Fetch fetch, Use use) const {
    table.each(target, 0, fetch, use);
  }
};

template <int V, class F>
void for_each_window(Context& ctx, Table table, int channels, F f) {
  for_each_pack<V>(ctx, table.targets, channels, [=](int64_t row, int c) { f(row, c, TapWindow{table, row}); });
}

}  // namespace jsparse
