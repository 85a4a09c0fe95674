// A tree of bounding boxes over points in up to three dimensions.
//
// A leaf is kFanOut consecutive points of their order in space, and a node has the boxes of kFanOut consecutive leaves
// or nodes. So the tree is balanced whatever the density, and needs no pointers: slot s of node j is child
// j * kFanOut + s. All items share one tree, and a search keeps to the positions of its own.
#pragma once

#include "geometry/cloud.h"

namespace jsparse {

#ifdef __CUDACC__
constexpr int kFanBits = 5;  // a slot for each lane of a warp
#else
constexpr int kFanBits = 4;
#endif
constexpr int kFanOut = 1 << kFanBits;
constexpr int kTreeLevels = 30 / kFanBits;

// Unused slots, and points that aren't finite, hold NaN.
template <class T>
struct Leaf {
  T at[3][kFanOut];
  int row[kFanOut];

  JS_INLINE T distance(int s, const Array<T, 3>& to) const {
    return squared_length(at[0][s] - to[0], at[1][s] - to[1], at[2][s] - to[2]);
  }
};

// `row` is the lowest in the box, which lets a search skip a box of ties. An empty box is infinitely far.
template <class T>
struct BoxNode {
  T low[3][kFanOut], high[3][kFanOut];
  int row[kFanOut];

  JS_INLINE T distance(int s, const Array<T, 3>& to) const {
    return squared_length(gap(to[0], low[0][s], high[0][s]), gap(to[1], low[1][s], high[1][s]),
                          gap(to[2], low[2][s], high[2][s]));
  }
};

template <class T>
struct BoxTree {
  Cloud<T> cloud;
  CloudOrder sorted;
  Leaf<T>* leaves;
  Array<BoxNode<T>*, kTreeLevels> nodes;  // those of level 0 have leaves as children
  int top;                                // the level that has one node
};

// Whether a child of a node of `level` has any of the positions from `first` to `last`. Level -1 is a leaf.
JS_INLINE bool covers(int level, int child, int first, int last) {
  const int shift = kFanBits * (level + 1);
  return (child >= first >> shift) & (child <= last >> shift);
}

template <class T>
void enclose(Context& ctx, const Leaf<T>* leaves, const BoxNode<T>* below, int64_t children, BoxNode<T>* nodes) {
  for_each(
      ctx, 3, round_up(children, kFanOut), JS_LAMBDA(int axis, int64_t child) {
        T low = INFINITY, high = -INFINITY;
        int row = INT32_MAX;
        if (child < children) {
          const T* lows = below ? below[child].low[axis] : leaves[child].at[axis];
          const T* highs = below ? below[child].high[axis] : lows;
          const int* rows = below ? below[child].row : leaves[child].row;
          for (int s = 0; s < kFanOut; ++s)
            low = lesser(low, lows[s]), high = greater(high, highs[s]), row = lesser(row, rows[s]);
        }
        BoxNode<T>& node = nodes[child / kFanOut];
        node.low[axis][child % kFanOut] = low, node.high[axis][child % kFanOut] = high;
        if (!axis) node.row[child % kFanOut] = row;
      });
}

// The cloud has at least one row.
template <class T>
BoxTree<T> build_box_tree(Context& ctx, Cloud<T> cloud) {
  int64_t children = ceil_div(cloud.rows, kFanOut);
  const CloudOrder sorted = order_in_space(ctx, cloud);
  Leaf<T>* leaves = ctx.scratch<Leaf<T>>(children);
  for_each(
      ctx, children * kFanOut, JS_LAMBDA(int64_t i) {
        const int row = i < cloud.rows ? sorted.order[i] : INT32_MAX;
        const bool usable = i < cloud.rows && cloud.finite(row);
        Leaf<T>& leaf = leaves[i / kFanOut];
        for (int axis = 0; axis < 3; ++axis) leaf.at[axis][i % kFanOut] = usable ? cloud.at(row, axis) : T(NAN);
        leaf.row[i % kFanOut] = row;
      });
  BoxTree<T> tree{cloud, sorted, leaves, {}, -1};
  do {
    const BoxNode<T>* below = tree.top < 0 ? nullptr : tree.nodes[tree.top];
    tree.nodes[++tree.top] = ctx.scratch<BoxNode<T>>(ceil_div(children, kFanOut));
    enclose(ctx, leaves, below, children, tree.nodes[tree.top]);
    children = ceil_div(children, kFanOut);
  } while (children > 1);
  return tree;
}

}  // namespace jsparse
