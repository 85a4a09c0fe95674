// Copying a range of columns between row-major arrays: padding, joining and splitting channels.
#pragma once

#include "core/spans.h"

namespace jsparse {

#ifdef __CUDACC__
template <int V, class T>
void copy_packs(Context& ctx, const T* from, int64_t from_stride, T* to, int64_t to_stride, int64_t rows, int columns,
                int zeros) {
  for_each_pack<V>(
      ctx, rows, columns + zeros, JS_LAMBDA(int64_t row, int c) {
        store<V>(to + row * to_stride + c, c < columns ? load<V>(from + row * from_stride + c) : Pack<T, V>{});
      });
}

// For rows of any length that follow each other in `to`. A thread fills 16 bytes, which may span rows.
template <class T>
void copy_into_dense(Context& ctx, const T* from, int64_t from_stride, T* to, int64_t rows, int columns, int width) {
  constexpr int V = 16 / sizeof(T);
  const int64_t n = rows * width;
  for_each(
      ctx, ceil_div(n, V), JS_LAMBDA(int64_t chunk) {
        const int64_t first = chunk * V;
        int64_t row = divide(first, width);
        Pack<T, V> values{};
        JS_UNROLL
        for (int e = 0, c = first - row * width; e < V; ++e) {
          if (c < columns && row < rows) values.at[e] = from[row * from_stride + c];
          if (++c == width) c = 0, ++row;
        }
        if (first + V <= n) return store<V>(to + first, values);
        JS_UNROLL
        for (int e = 0; e < V; ++e)
          if (first + e < n) to[first + e] = values.at[e];
      });
}
#endif

// Each row of `to` gets `columns` values of the same row of `from`, and then `zeros` zeros.
template <class T>
void copy_columns(Context& ctx, const T* from, int64_t from_stride, T* to, int64_t to_stride, int64_t rows, int columns,
                  int zeros = 0) {
#ifdef __CUDACC__
  constexpr int V = 16 / sizeof(T);
  if (is_aligned(from) && is_aligned(to) && (from_stride | to_stride | columns | zeros) % V == 0)
    copy_packs<V>(ctx, from, from_stride, to, to_stride, rows, columns, zeros);
  else if (is_aligned(to) && to_stride == columns + zeros)
    copy_into_dense(ctx, from, from_stride, to, rows, columns, columns + zeros);
  else
    copy_packs<1>(ctx, from, from_stride, to, to_stride, rows, columns, zeros);
#else
  for_each(ctx, rows, [=](int64_t row) {
    std::copy_n(from + row * from_stride, columns, to + row * to_stride);
    std::fill_n(to + row * to_stride + columns, zeros, T(0));
  });
#endif
}

// One of the arrays that lie side by side in a wider one.
template <class T>
struct Part {
  T* data;
  int columns;
};

template <class T, class Parts>
void join_columns(Context& ctx, const Parts& parts, T* whole, int64_t rows, int64_t stride) {
  for (const auto& part : parts) {
    copy_columns<T>(ctx, part.data, part.columns, whole, stride, rows, part.columns);
    whole += part.columns;
  }
}

template <class T, class Parts>
void split_columns(Context& ctx, const T* whole, int64_t rows, int64_t stride, const Parts& parts) {
  for (const Part<T>& part : parts) {
    copy_columns<T>(ctx, whole, stride, part.data, part.columns, rows, part.columns);
    whole += part.columns;
  }
}

}  // namespace jsparse
