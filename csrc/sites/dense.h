// Moving values between rows and a dense array [items][channels][size 0][size 1]...
#pragma once

#include "core/parallel.h"
#include "sites/site.h"

namespace jsparse {

// Cell i of an axis is the site origin + i * step. Callers make sure that every site has a cell.
template <int W>
struct Grid {
  Array<int, W - 1> origin, step, size;
  int channels;

  JS_INLINE int64_t volume() const {
    int64_t cells = 1;
    for (int axis = 0; axis < W - 1; ++axis) cells *= size[axis];
    return cells;
  }

  JS_INLINE int64_t place(const int* site, int channel) const {
    int64_t at = int64_t(site[0]) * channels + channel;
    for (int axis = 0; axis < W - 1; ++axis)
      at = at * size[axis] + (uint32_t(site[axis + 1]) - uint32_t(origin[axis])) / step[axis];
    return at;
  }
};

template <int W, class T>
void to_dense(Context& ctx, Grid<W> grid, const int* sites, int64_t n, const T* values, int64_t items, T* dense) {
  fill_bytes(ctx, dense, 0, items * grid.channels * grid.volume());
  for_each(
      ctx, n * grid.channels, JS_LAMBDA(int64_t i) {
        const int64_t row = i % n, channel = i / n;
        dense[grid.place(sites + row * W, channel)] = values[row * grid.channels + channel];
      });
}

template <int W, class T>
void from_dense(Context& ctx, Grid<W> grid, const int* sites, int64_t n, const T* dense, T* values) {
  for_each(
      ctx, n * grid.channels, JS_LAMBDA(int64_t i) {
        const int64_t row = i % n, channel = i / n;
        values[row * grid.channels + channel] = dense[grid.place(sites + row * W, channel)];
      });
}

// Marks each of items * volume cells in which some channel isn't zero.
template <class Numbers>
void find_occupied(Context& ctx, Numbers dense, int64_t items, int channels, int64_t volume, bool* occupied) {
  for_each(
      ctx, items * volume, JS_LAMBDA(int64_t cell) {
        const Numbers first = dense + cell / volume * channels * volume + cell % volume;
        bool any = false;
        for (int c = 0; c < channels && !any; ++c) any = double(first[c * volume]) != 0;
        occupied[cell] = any;
      });
}

template <int W>
void sites_of_cells(Context& ctx, Grid<W> grid, const int* cells, int64_t n, int* sites) {
  for_each(
      ctx, n, JS_LAMBDA(int64_t row) {
        int rest = cells[row];
        for (int axis = W - 2; axis >= 0; rest /= grid.size[axis--])
          sites[row * W + axis + 1] = grid.origin[axis] + int64_t(rest % grid.size[axis]) * grid.step[axis];
        sites[row * W] = rest;
      });
}

}  // namespace jsparse
