// The edges of a graph as one list for each vertex, and sums over those lists in which no worker has much to do.
//
// Nothing here trusts the numbers in the lists: they may come from an exported file. Wrong ones give wrong results,
// but no stray access.
#pragma once

#include "core/sort.h"
#include "core/spans.h"

namespace jsparse {

// List v holds the places from ends[v - 1] to ends[v]. Each place has an edge's number and its other end.
struct EdgeLists {
  const int *ends, *neighbours, *edge_ids;
  int count, edges;
  int others;  // the vertices that a neighbour can be

  struct Run {
    int begin, end;
    JS_INLINE int size() const { return end - begin; }
  };

  JS_INLINE Run of(int list) const {
    const int begin = list ? greater(0, lesser(ends[list - 1], edges)) : 0;
    return {begin, greater(begin, lesser(ends[list], edges))};
  }

  // f(neighbour, place) for each edge of a run, in order.
  template <class F>
  JS_DEVICE void each(Run run, F f) const {
    for (int place = run.begin; place < run.end; ++place)
      if (const int neighbour = neighbours[place]; uint32_t(neighbour) < uint32_t(others)) f(int64_t(neighbour), place);
  }
};

// One end of every edge, among `vertices`. If it is `numbered`, edge e has a vertex e of its own there.
template <class Numbers>
struct EdgeEnds {
  Numbers numbers;
  bool numbered;
  int vertices;

  // Gives -1 for what names no vertex.
  JS_INLINE int operator[](int64_t edge) const {
    const auto vertex = numbered ? edge : numbers[edge];
    return vertex >= 0 && vertex < vertices ? int(vertex) : -1;
  }
};

// Sorts the edges by their `own` end, and keeps their order within a list. Those with an end that names no vertex are
// in no list, and `stray` gets the number of the first, or -1.
template <class Numbers>
void group_edges(Context& ctx, EdgeEnds<Numbers> own, EdgeEnds<Numbers> other, int edges, int* ends, int* neighbours,
                 int* edge_ids, int* stray) {
  const uint32_t lists = own.vertices;
  uint32_t* keys = ctx.scratch<uint32_t>(edges);
  for_each(ctx, edges, JS_LAMBDA(int64_t edge) { keys[edge] = own[edge] < 0 || other[edge] < 0 ? lists : own[edge]; });
  const uint32_t* sorted = sort(ctx, keys, edges, greater(1, bit_width(lists)), edge_ids);
  for_each(ctx, edges, JS_LAMBDA(int64_t place) { neighbours[place] = other[edge_ids[place]]; });
  for_each(
      ctx, int64_t(lists) + 1, JS_LAMBDA(int64_t list) {
        const int begin = first_where(edges, [&](int64_t place) { return sorted[place] >= list; });
        if (list) ends[list - 1] = begin;
        if (list == lists) *stray = begin < edges ? edge_ids[begin] : -1;
      });
}

// A list of two pieces or more is long, and each of its pieces has a worker of its own. The last piece takes the
// remainder too. So every piece holds a place that is a multiple of kPieceEdges, which gives it a slot without a prefix
// sum: piece i of a list that begins at b has slot ceil(b / kPieceEdges) + i.
constexpr int kPieceEdges = kLongestRun / 2;

JS_INLINE bool is_long(EdgeLists::Run run) { return run.size() >= 2 * kPieceEdges; }

struct Piece {
  int list, number, siblings;  // `siblings` counts the list's pieces, and is zero in an unused slot
  EdgeLists::Run run;

  static JS_DEVICE Piece in_slot(const EdgeLists& lists, int slot) {
    const int place = slot * kPieceEdges;
    const int list = first_where(lists.count, [&](int64_t v) { return lists.ends[v] > place; });
    if (list == lists.count) return {};
    const EdgeLists::Run whole = lists.of(list);
    const int number = (place - whole.begin) / kPieceEdges, siblings = whole.size() / kPieceEdges;
    if (!is_long(whole) || place < whole.begin || number >= siblings) return {};
    const int begin = whole.begin + number * kPieceEdges;
    return {list, number, siblings, {begin, number + 1 == siblings ? whole.end : begin + kPieceEdges}};
  }
};

// f(item, column) for item < items and column < columns. On a GPU an item's columns are neighbouring threads.
template <class F>
void for_each_worker(Context& ctx, int64_t items, int columns, F f) {
#ifdef __CUDACC__
  for_each_pack<1>(ctx, items, columns, f);
#else
  constexpr int64_t kTaskItems = 128;
  run_tasks(ceil_div(items, kTaskItems), [&](int64_t task) {
    const F local = f;
    for (int64_t item = task * kTaskItems; item < lesser(items, (task + 1) * kTaskItems); ++item)
      for (int column = 0; column < columns; ++column) local(item, column);
  });
#endif
}

// Reduces each list, for each of `columns` independent parts of the work. A job has:
//
//   State, Total                       what a run of edges sums to, and the same in float64, with merge(State)
//   accumulate(list, column, run)      gives a State
//   finish(list, column, sums)         writes the result, from a State or a Total
//
// Where the pieces are cut depends on a list's size alone, and so do the bits of its result.
template <class Job>
void reduce_lists(Context& ctx, EdgeLists lists, int columns, Job job) {
  using State = typename Job::State;
  const int slots = lists.edges < 2 * kPieceEdges ? 0 : ceil_div(lists.edges, kPieceEdges);
  State* partials = ctx.scratch<State>(int64_t(slots) * columns);
  // The slots come first, so that the long runs start early.
  for_each_worker(
      ctx, int64_t(slots) + lists.count, columns, JS_LAMBDA(int64_t item, int column) {
        const bool is_slot = item < slots;
        const Piece piece =
            is_slot ? Piece::in_slot(lists, item) : Piece{int(item - slots), 0, 1, lists.of(item - slots)};
        if (!piece.siblings || is_long(piece.run)) return;
        const State state = job.accumulate(piece.list, column, piece.run);
        if (is_slot)
          partials[item * columns + column] = state;
        else
          job.finish(piece.list, column, state);
      });
  for_each_worker(
      ctx, slots, columns, JS_LAMBDA(int64_t slot, int column) {
        const Piece piece = Piece::in_slot(lists, slot);
        if (!piece.siblings || piece.number) return;
        typename Job::Total total;
        for (int i = 0; i < piece.siblings; ++i) total.merge(partials[(slot + i) * columns + column]);
        job.finish(piece.list, column, total);
      });
}

// The state of N sums, which a wider type can merge.
template <class A, int N>
struct EdgeSums {
  A at[N] = {};

  template <class Other>
  JS_INLINE void merge(const Other& other) {
    for (int e = 0; e < N; ++e) at[e] += other.at[e];
  }
};

}  // namespace jsparse
