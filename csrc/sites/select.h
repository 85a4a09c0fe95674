// Choosing rows, and copying the chosen ones.
#pragma once

#include "core/spans.h"

namespace jsparse {

// Lists the rows for which `mask` is set, and their number. `rows` has room for n.
inline void select_rows(Context& ctx, const bool* mask, int64_t n, int* rows, int* count) {
  compact_kept(
      ctx, 1, n, count, JS_LAMBDA(int, int64_t row) { return mask[row]; },
      JS_LAMBDA(int, int64_t row, int rank) { rows[rank] = row; });
}

template <int V>
void take_bytes(Context& ctx, const char* x, int64_t sources, int bytes, const int* rows, int64_t n, char* y) {
  for_each_pack<V>(
      ctx, n, bytes, JS_LAMBDA(int64_t row, int c) {
        const int64_t source = rows[row];
        store<V>(y + row * bytes + c,
                 source >= 0 && source < sources ? load<V>(x + source * bytes + c) : Pack<char, V>{});
      });
}

// y[i] = x[rows[i]] for rows of `bytes` bytes, or zeros where x has no such row.
inline void take_rows(Context& ctx, const void* x, int64_t sources, int bytes, const int* rows, int64_t n, void* y) {
  with_packs<char>(bytes, {x, y}, [&](auto v) {
    take_bytes<decltype(v)::value>(ctx, static_cast<const char*>(x), sources, bytes, rows, n, static_cast<char*>(y));
  });
}

// Numbers that can't be a row become -1.
template <class Numbers>
void to_rows(Context& ctx, Numbers numbers, int64_t n, int* rows) {
  for_each(
      ctx, n, JS_LAMBDA(int64_t i) {
        const double number = double(numbers[i]);
        rows[i] = number >= 0 && number <= INT32_MAX && number == floor(number) ? int(number) : -1;
      });
}

}  // namespace jsparse
