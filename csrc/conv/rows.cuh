// Feature rows as the matrix kernels want them: in 16-byte chunks, and in blocks of channels.
#pragma once

#include "core/columns.h"

namespace jsparse {

template <class T>
constexpr int kPerChunk = 16 / sizeof(T);

// The consecutive output channels that a thread holds: a chunk, or its whole quarter of 32.
template <class T>
constexpr int kPerThread = lesser(kPerChunk<T>, 8);

// Rows are whole chunks, and at least four channels at a time.
template <class T>
int padded_channels(int channels) {
  return round_up(channels, greater(4, kPerChunk<T>));
}

// The rows themselves if they need no padding and are aligned, and otherwise a copy that is padded with zeros.
template <class T>
const T* aligned_rows(Context& ctx, const T* rows, int64_t n, int channels, int padded) {
  if (!rows || (padded == channels && is_aligned(rows))) return rows;
  T* copy = ctx.scratch<T>(n * padded);
  copy_columns(ctx, rows, channels, copy, padded, n, channels, padded - channels);
  return copy;
}

template <class T>
const T* aligned_rows(Context& ctx, const T* rows, int64_t n, int channels) {
  return aligned_rows(ctx, rows, n, channels, padded_channels<T>(channels));
}

// Left to itself, the compiler takes `first` apart, and adds its parts again for every row.
JS_DEVICE const char* row_address(const void* first, int row, uint32_t row_bytes) {
  const char* address;
  asm("mad.wide.u32 %0, %1, %2, %3;" : "=l"(address) : "r"(row), "r"(row_bytes), "l"(first));
  return address;
}

// Keeps a value in a register, where the compiler would work it out again at each use.
JS_DEVICE int opaque(int value) {
  asm("" : "+r"(value));
  return value;
}

// The width of the fewest equal column blocks, none wider than `widest`, that cover the channels.
inline int block_width(int channels, int widest) { return ceil_div(channels, ceil_div(channels, widest)); }

}  // namespace jsparse
