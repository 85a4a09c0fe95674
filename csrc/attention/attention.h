// Softmax attention within groups of rows: what the kernels of both devices share.
//
// Queries and keys each have an order, in which every group is a run of positions. A group is cut into patches, and the
// queries of a patch see its keys. Those of a last, shorter patch see the group's last `patch` keys, as in Point
// Transformer V3. Nothing of the size queries * keys is stored: the gradients recompute the probabilities.
//
// A task owns a tile of queries and walks their keys, or for the gradients of keys and values the other way round. So
// each result has one writer. Tiles start at their patch, so a group's bits don't depend on the other groups.
#pragma once

#include "core/numbers.h"
#include "core/parallel.h"

namespace jsparse {

constexpr int kMaxHeadSize = 256, kNoPatches = INT32_MAX;

// An array [rows][heads][size], which may be some columns of a wider one.
template <class T>
struct Heads {
  T* data;
  int64_t row_stride;
  int head_stride;

  JS_INLINE T* at(int row, int head) const { return data + row * row_stride + head * head_stride; }
};

// The queries, or the keys. Group g has the positions from start(g) to start(g + 1).
struct Side {
  int rows;
  const int *order, *starts;  // without them, rows are in order, and each group has `length`
  int length;

  JS_INLINE int row(int position) const { return order ? order[position] : position; }
  JS_INLINE int start(int group) const { return starts ? starts[group] : group * length; }
};

template <class T>
struct Attention {
  using A = Wide<T>;
  Side queries, keys;
  int groups, patch;  // with patches, both sides are the same
  int heads, size;
  A scale;
  Heads<const T> q, k, v;
  Heads<T> y;
  A* log_sum_exp;  // [positions][heads]: the logarithm, to base 2, of each softmax's denominator
  Heads<const T> dy;
  Heads<T> dq, dk, dv;

  // Takes a product of a query and a key to an exponent of 2.
  JS_INLINE A factor() const { return scale * A(1.4426950408889634); }
};

// The positions from `begin` to `end` on one side, all of which meet those from `first` to `last` on the other.
struct alignas(16) AttentionTile {
  int begin, end, first, last;
};

enum class Owner { kQueries, kKeys };

// Tile `index` of a group of n rows in patches, counted from the group's start. Past its last tile they are empty.
JS_INLINE AttentionTile tile_of_patches(int n, int patch, int height, Owner owner, int64_t index) {
  // Keys are in three runs: those that only their own patch sees, those that the short one sees too, and its own.
  const int short_patch = n / patch * patch, shared = owner == Owner::kKeys && short_patch ? n - patch : short_patch;
  const int edges[] = {0, shared, short_patch, n}, per_patch = ceil_div(patch, height);
  for (int run = 0; run < 3; ++run) {
    const int length = edges[run + 1] - edges[run];
    if (const int64_t count = int64_t(length / patch) * per_patch + ceil_div(length % patch, height); index >= count) {
      index -= count;
      continue;
    }
    const int begin = edges[run] + index / per_patch * patch + index % per_patch * height, home = begin / patch * patch;
    const int last = run ? n : home + patch, end = lesser(lesser(begin + height, last), edges[run + 1]);
    return {begin, end, owner == Owner::kQueries ? greater(0, last - patch) : home, last};
  }
  return {};
}

struct AttentionTiles {
  const AttentionTile* at;
  int64_t count;
};

// Cuts one side into tiles of up to `height` rows. The sizes of the groups are known only on the device, so each group
// gets a few more places than its rows can need, and those stay empty.
template <class T>
AttentionTiles plan_tiles(Context& ctx, const Attention<T>& job, Owner owner, int height) {
  const Side own = owner == Owner::kQueries ? job.queries : job.keys;
  const Side other = owner == Owner::kQueries ? job.keys : job.queries;
  const bool whole = job.patch >= own.rows;
  const int groups = job.groups, patch = whole ? height : job.patch, per_patch = ceil_div(patch, height);
  const int spare = whole ? 1 : 4;  // one for rounding down here, and one for rounding up each run
  const int64_t count = int64_t(own.rows) * per_patch / patch + int64_t(groups) * spare;
  AttentionTile* tiles = ctx.scratch<AttentionTile>(count);
  for_each(
      ctx, count, JS_LAMBDA(int64_t place) {
        const auto first_place = [&](int64_t group) {
          return int64_t(own.start(group)) * per_patch / patch + group * spare;
        };
        const int group = first_where(groups - 1, [&](int64_t g) { return first_place(g + 1) > place; });
        const int begin = own.start(group), n = own.start(group + 1) - begin;
        const int64_t index = place - first_place(group);
        if (whole) {
          const int skipped = lesser<int64_t>(index * height, n);
          tiles[place] = {begin + skipped, begin + lesser(skipped + height, n), other.start(group),
                          other.start(group + 1)};
        } else {
          const AttentionTile tile = tile_of_patches(n, patch, height, owner, index);
          tiles[place] = {begin + tile.begin, begin + tile.end, begin + tile.first, begin + tile.last};
        }
      });
  return {tiles, count};
}

}  // namespace jsparse
