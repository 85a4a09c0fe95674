// Reordering the axes of an array.
#pragma once

#include "core/numbers.h"
#include "core/spans.h"

namespace jsparse {

constexpr int kMostPermutedAxes = 6;
#ifdef __CUDACC__
constexpr int kTransposeTile = 64;  // values on each side of the square that moves together
#else
constexpr int kTransposeTile = 32;
#endif

// The result's axes, and how far a step along each moves in the source.
struct Permutation {
  int rank = 0;
  Array<int64_t, kMostPermutedAxes> length{}, pitch{};

  // Axis i of the result is axes[i] of the source. Axes of length 1 are dropped, and those that stay neighbours joined.
  Permutation(const int64_t* shape, const int* axes, int count) {
    for (int i = 0; i < count; ++i) {
      int64_t step = 1;
      for (int later = axes[i] + 1; later < count; ++later) step *= shape[later];
      const int64_t own = shape[axes[i]];
      if (own == 1) continue;
      if (rank && pitch[rank - 1] == own * step)
        length[rank - 1] *= own, pitch[rank - 1] = step;
      else
        length[rank] = own, pitch[rank++] = step;
    }
  }

  // Whether it only exchanges the last two axes, of two or three.
  bool is_transpose() const {
    return (rank == 2 || rank == 3) && pitch[rank - 2] == 1 && pitch[rank - 1] == length[rank - 2];
  }
};

// From x[matrices][rows][columns] to y[matrices][columns][rows], a tile at a time so that both sides use whole lines.
struct Transposition {
  int64_t matrices, rows, columns;

  struct Tile {
    int64_t first, row, column;  // the offset of its matrix, and its corner in x
  };

  JS_INLINE int64_t tiles() const {
    return matrices * ceil_div(rows, kTransposeTile) * ceil_div(columns, kTransposeTile);
  }

  JS_INLINE Tile tile(int64_t number) const {
    const int64_t across = ceil_div(columns, kTransposeTile), down = ceil_div(rows, kTransposeTile);
    const int64_t band = divide(number, across), matrix = divide(band, down);
    return {matrix * rows * columns, (band - matrix * down) * kTransposeTile,
            (number - band * across) * kTransposeTile};
  }
};

#ifdef __CUDACC__
// Both sides of the matrices are multiples of V, the values that a thread moves at once.
template <class T, int V>
__global__ void transpose_kernel(Transposition job, const T* x, T* y) {
  constexpr int kPacks = kTransposeTile / V, kPadding = ceil_div(4, sizeof(T));  // spreads a column over the banks
  __shared__ T staged[kTransposeTile][kTransposeTile + kPadding];
  sync_dependent_launch();
  const Transposition::Tile tile = job.tile(blockIdx.x);
  JS_UNROLL
  for (int first = 0; first < kTransposeTile * kPacks; first += kThreads) {
    const int r = (first + threadIdx.x) / kPacks, c = (first + threadIdx.x) % kPacks * V;
    const bool exists = tile.row + r < job.rows && tile.column + c < job.columns;
    const Pack<T, V> pack = load<V>(x + (exists ? tile.first + (tile.row + r) * job.columns + tile.column + c : 0));
    JS_UNROLL
    for (int e = 0; e < V; ++e) staged[r][c + e] = pack.at[e];
  }
  __syncthreads();
  JS_UNROLL
  for (int first = 0; first < kTransposeTile * kPacks; first += kThreads) {
    const int c = (first + threadIdx.x) / kPacks, r = (first + threadIdx.x) % kPacks * V;
    Pack<T, V> pack;
    JS_UNROLL
    for (int e = 0; e < V; ++e) pack.at[e] = staged[r + e][c];
    if (tile.row + r < job.rows && tile.column + c < job.columns)
      store<V>(y + tile.first + (tile.column + c) * job.rows + tile.row + r, pack);
  }
}

template <class T>
void transpose(Context& ctx, Transposition job, const T* x, T* y) {
  constexpr int V = 16 / sizeof(T);
  const Launch shape{dim3(job.tiles()), kThreads};
  if (job.rows % V == 0 && job.columns % V == 0 && is_aligned(x) && is_aligned(y))
    launch<transpose_kernel<T, V>>(ctx, shape, job, x, y);
  else
    launch<transpose_kernel<T, 1>>(ctx, shape, job, x, y);
}
#else
template <class T>
void transpose(Context&, Transposition job, const T* x, T* y) {
  constexpr int64_t kTilesPerTask = 32;
  run_tasks(ceil_div(job.tiles(), kTilesPerTask), [=](int64_t task) {
    for (int64_t number = task * kTilesPerTask; number < lesser(job.tiles(), (task + 1) * kTilesPerTask); ++number) {
      const auto [first, row, column] = job.tile(number);
      const int64_t last_row = lesser(job.rows, row + kTransposeTile);
      for (int64_t c = column; c < lesser(job.columns, column + kTransposeTile); ++c)
        for (int64_t r = row; r < last_row; ++r) y[first + c * job.rows + r] = x[first + r * job.columns + c];
    }
  });
}
#endif

// Of n values.
template <class T>
void permute(Context& ctx, Permutation order, int64_t n, const T* x, T* y) {
  if (n && order.is_transpose()) {
    const int64_t rows = order.length[order.rank - 1], columns = order.length[order.rank - 2];
    return transpose(ctx, {n / (rows * columns), rows, columns}, x, y);
  }
  for_each(
      ctx, n, JS_LAMBDA(int64_t i) {
        int64_t source = 0, rest = i;
        JS_UNROLL
        for (int axis = kMostPermutedAxes - 1; axis >= 0; --axis) {
          if (axis >= order.rank) continue;
          const int64_t length = order.length[axis], outer = length >> 32 ? rest / length : divide(rest, length);
          source += (rest - outer * length) * order.pitch[axis], rest = outer;
        }
        y[i] = x[source];
      });
}

}  // namespace jsparse
