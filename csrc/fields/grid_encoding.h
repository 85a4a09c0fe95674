// Features interpolated from grids of several resolutions. The table is [entries, features], level after level, and
// the output is [rows, levels * features].
//
// Positions are clamped to [0, 1], and NaN counts as 0, so no position reads outside the table.
// On the GPU the table's gradient is summed with floating-point atomics. All else has a fixed order.
#pragma once

#include "core/numbers.h"
#include "core/parallel.h"

namespace jsparse {

// The two sides of a cell on axis 0 are mostly next to each other in the table, hashed or not. On the GPU neighbouring
// lanes take one each, so that both go to memory in one request.
#ifdef __CUDACC__
constexpr int kSides = 2, kRowsInStep = 32, kPacksInRun = 4;
#else
constexpr int kSides = 1, kRowsInStep = 1, kPacksInRun = 1;
#endif

enum class Interpolation { kNearest, kLinear, kSmoothstep };

struct alignas(16) GridLevel {
  float scale;           // x lies at x * scale + 1/2, in cells
  uint32_t resolution;   // vertices on an axis, or 0 if they are hashed
  uint32_t first, size;  // the level's entries. A hashed level has a power of two
};

// The cell of one level around a position. Bit d of a corner's number is its side on axis d.
template <int D, class A>
struct GridCell {
  GridLevel level;
  uint32_t term[D][2];
  A upper[D], slope[D];  // the weight of the upper side, and its derivative by x

  JS_INLINE GridCell(GridLevel of, Interpolation interpolation, const A* x) : level(of) {
    uint32_t stride = 1;
    JS_UNROLL
    for (int d = 0; d < D; ++d) {
      const uint32_t prime = d == 0 ? 1u : d == 1 ? 2654435761u : d == 2 ? 805459861u : 3674653429u;
      const uint32_t step = level.resolution ? stride : prime;
      const A inside = x[d] > 0 ? lesser(x[d], A(1)) : A(0), at = inside * level.scale + A(0.5);
      const uint32_t cell = uint32_t(at);
      const A f = at - A(cell), rate = inside == x[d] ? level.scale : 0;
      term[d][0] = cell * step, term[d][1] = term[d][0] + step;
      stride *= level.resolution;
      upper[d] = f, slope[d] = rate;
      if (interpolation == Interpolation::kSmoothstep)
        upper[d] = f * f * (3 - 2 * f), slope[d] = 6 * f * (1 - f) * rate;
      if (interpolation == Interpolation::kNearest) upper[d] = slope[d] = 0;
    }
  }

  // Makes the even corners those of this side of axis 0.
  JS_INLINE GridCell& face(int side) {
    if (side) term[0][0] = term[0][1], upper[0] = 1 - upper[0];
    return *this;
  }

  JS_INLINE int64_t entry(int corner) const {
    uint32_t sum = 0, hash = 0;
    JS_UNROLL
    for (int d = 0; d < D; ++d) sum += term[d][corner >> d & 1], hash ^= term[d][corner >> d & 1];
    return level.first + (!level.resolution ? hash & (level.size - 1) : sum < level.size ? sum : sum % level.size);
  }

  // A corner's weight, or its derivative along `axis`.
  JS_INLINE A weight(int corner, int axis = -1) const {
    A product = 1;
    JS_UNROLL
    for (int d = 0; d < D; ++d)
      product *= corner >> d & 1 ? (d == axis ? slope[d] : upper[d]) : (d == axis ? -slope[d] : 1 - upper[d]);
    return product;
  }
};

template <int D, class A>
struct GridEncoding {
  const GridLevel* levels;
  const A* table;
  int count, features;
  Interpolation interpolation;

  JS_INLINE int width() const { return count * features; }
  JS_INLINE GridCell<D, A> cell(const A* x, int level) const { return {levels[level], interpolation, x}; }

  // V columns of one level. `in_step` says that a whole warp calls this together, for the same columns.
  template <int V>
  JS_INLINE Array<A, V> interpolate(const A* x, int column, bool in_step = false) const {
    const GridCell<D, A> around = cell(x, column / features);
    const A* from = table + column % features;
    Array<A, V> sums{};
    if (interpolation == Interpolation::kNearest) {
      for (int e = 0; e < V; ++e) sums[e] = from[around.entry(0) * features + e];
      return sums;
    }
#ifdef __CUDA_ARCH__
    if (in_step) return interpolate_in_pairs<V>(x, column / features, from);
#endif
    Pack<A, V> corners[1 << D];
    JS_UNROLL
    for (int c = 0; c < 1 << D; ++c) corners[c] = load<V>(from + around.entry(c) * features);
    JS_UNROLL
    for (int c = 0; c < 1 << D; ++c) {
      JS_UNROLL
      for (int e = 0; e < V; ++e) sums[e] += around.weight(c) * corners[c].at[e];
    }
    return sums;
  }

#ifdef __CUDACC__
  // Each lane of a pair sums its side for the positions of both.
  template <int V>
  JS_DEVICE Array<A, V> interpolate_in_pairs(const A* x, int level, const A* from) const {
    const int side = lane_id() % 2;
    A both[2][D], sums[2][V] = {};
    JS_UNROLL
    for (int d = 0; d < D; ++d) {
      const A other = __shfl_xor_sync(kAllLanes, x[d], 1);
      both[0][d] = side ? other : x[d], both[1][d] = side ? x[d] : other;
    }
    const GridCell<D, A> cells[] = {cell(both[0], level).face(side), cell(both[1], level).face(side)};
    uint32_t entries[1 << D];
    Pack<A, V> corners[1 << D];
    JS_UNROLL
    for (int c = 0; c < 1 << D; ++c) entries[c] = cells[c % 2].entry(c & ~1);
    JS_UNROLL
    for (int c = 0; c < 1 << D; ++c) corners[c] = load<V>(from + int64_t(entries[c]) * features);
    Array<A, V> values;
    JS_UNROLL
    for (int e = 0; e < V; ++e) {
      JS_UNROLL
      for (int c = 0; c < 1 << D; ++c) sums[c % 2][e] += cells[c % 2].weight(c & ~1) * corners[c].at[e];
      values[e] = (side ? sums[1][e] : sums[0][e]) + __shfl_xor_sync(kAllLanes, side ? sums[0][e] : sums[1][e], 1);
    }
    return values;
  }
#endif

  JS_INLINE A feature(const A* x, int column) const { return interpolate<1>(x, column)[0]; }

  // Whether two features of an entry can be moved as one.
  JS_INLINE bool has_pairs() const {
    return features % 2 == 0 && reinterpret_cast<uintptr_t>(table) % (2 * sizeof(A)) == 0;
  }

  // As Basis::pair.
  JS_INLINE Array<A, 2> pair(const A* x, int column, bool in_step) const {
    if (has_pairs() && column % 2 == 0) return interpolate<2>(x, column, in_step);
    return {{feature(x, column), feature(x, lesser(column + 1, width() - 1))}};
  }
};

// A few levels run at a time, so that their entries stay in cache.
template <int V, int D, class T>
void grid_encode_packs(Context& ctx, GridEncoding<D, Wide<T>> grid, const Wide<T>* x, int64_t rows, T* y) {
  constexpr int kRun = V * kPacksInRun;
  const int width = grid.width();
  for_each(
      ctx, ceil_div(width, kRun), round_up(rows, kRowsInStep), JS_LAMBDA(int run, int64_t row) {
        Pack<T, kRun> values;
        JS_UNROLL
        for (int first = 0; first < kRun; first += V) {
          const int column = lesser(run * kRun + first, width - V);
          const auto sums = grid.template interpolate<V>(x + lesser(row, rows - 1) * D, column, true);
          for (int e = 0; e < V; ++e) values.at[first + e] = T(sums[e]);
        }
        if (row >= rows) return;
        T* to = y + row * width + run * kRun;
        if (width % kRun == 0) return store<kRun>(to, values);
        JS_UNROLL
        for (int e = 0; e < kRun; ++e)
          if (run * kRun + e < width) to[e] = values.at[e];
      });
}

template <int D, class T>
void grid_encode(Context& ctx, GridEncoding<D, Wide<T>> grid, const Wide<T>* x, int64_t rows, T* y) {
  grid.has_pairs() ? grid_encode_packs<2>(ctx, grid, x, rows, y) : grid_encode_packs<1>(ctx, grid, x, rows, y);
}

template <int V, class A>
JS_DEVICE void add_to_entry(A* entry, const A (&values)[V], A weight) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900 && CUDART_VERSION >= 12010
  if constexpr (V == 2 && std::is_same_v<A, float>) {
    atomicAdd(reinterpret_cast<float2*>(entry), make_float2(values[0] * weight, values[1] * weight));
  } else {
    for (int e = 0; e < V; ++e) atomicAdd(entry + e, values[e] * weight);
  }
#elif defined(__CUDACC__)
  for (int e = 0; e < V; ++e) atomicAdd(entry + e, values[e] * weight);
#else
  for (int e = 0; e < V; ++e) entry[e] += values[e] * weight;
#endif
}

template <int V, int D, class T>
void grid_scatter_packs(Context& ctx, GridEncoding<D, Wide<T>> grid, const Wide<T>* x, const T* dy, int64_t rows,
                        Wide<T>* dtable) {
  using A = Wide<T>;
  const auto scatter = JS_LAMBDA(int pack, int64_t i) {
    const int64_t row = i / kSides;
    const int side = i % kSides;
    const GridCell<D, A> around = grid.cell(x + row * D, pack * V / grid.features).face(side);
    A values[V];
    JS_UNROLL
    for (int e = 0; e < V; ++e) values[e] = A(dy[row * grid.width() + pack * V + e]);
    JS_UNROLL
    for (int c = 0; c < 1 << D; c += kSides)
      if (c + side == 0 || grid.interpolation != Interpolation::kNearest)
        add_to_entry(dtable + around.entry(c) * grid.features + pack * V % grid.features, values, around.weight(c));
  };
#ifdef __CUDACC__
  for_each(ctx, grid.width() / V, kSides * rows, scatter);
#else
  const int packs = grid.features / V;
  run_tasks(grid.count, [=](int level) {
    for (int64_t row = 0; row < rows; ++row)
      for (int pack = level * packs; pack < (level + 1) * packs; ++pack) scatter(pack, row);
  });
#endif
}

template <int D, class T>
void grid_table_grad(Context& ctx, GridEncoding<D, Wide<T>> grid, const Wide<T>* x, const T* dy, int64_t rows,
                     int64_t entries, Wide<T>* dtable) {
  fill_bytes(ctx, dtable, 0, entries * grid.features);
  grid.features % 2 ? grid_scatter_packs<1>(ctx, grid, x, dy, rows, dtable)
                    : grid_scatter_packs<2>(ctx, grid, x, dy, rows, dtable);
}

template <int D, class T>
void grid_position_grad(Context& ctx, GridEncoding<D, Wide<T>> grid, const Wide<T>* x, const T* dy, int64_t rows,
                        Wide<T>* dx) {
  using A = Wide<T>;
  for_each(
      ctx, rows, JS_LAMBDA(int64_t row) {
        A sums[D] = {};
        for (int level = 0; level < grid.count; ++level) {
          const GridCell<D, A> around = grid.cell(x + row * D, level);
          const T* given = dy + row * grid.width() + level * grid.features;
          JS_UNROLL
          for (int c = 0; c < 1 << D; ++c) {
            const A* entry = grid.table + around.entry(c) * grid.features;
            A dot = 0;
            for (int e = 0; e < grid.features; ++e) dot += entry[e] * A(given[e]);
            JS_UNROLL
            for (int d = 0; d < D; ++d) sums[d] += dot * around.weight(c, d);
          }
        }
        JS_UNROLL
        for (int d = 0; d < D; ++d) dx[row * D + d] = sums[d];
      });
}

}  // namespace jsparse
