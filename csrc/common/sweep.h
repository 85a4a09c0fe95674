// Passes over a feature array, item by item, for norms and pooling, or row by row.
//
// Each item's rows are cut into equal chunks. A worker gets a Span of one chunk's rows and V channels from c:
//
//   sweep<V>(ctx, items, channels, f)                  f(span, c)
//   sweep_reduce<V, S>(ctx, items, channels, f)        f(span, c, states); returns each chunk's merged states
//   fold<S>(ctx, n, terms, term, finish)               finish(i, the merge of term(i, j) over j < terms)
//   for_each_pack<V>(ctx, rows, channels, f)           f(row, c), in any order
//   for_each_row<V>(ctx, rows, channels, f)            f(row, team); see Team
//   with_packs<T>(channels, pointers, f)               f(V as a constant), for the widest V that the arrays allow
//
// A state S starts as S{} and has merge(other). Merges happen in an order that depends on the shapes alone.
#pragma once

#include <initializer_list>

#include "common/numbers.h"
#include "common/parallel.h"

namespace jsparse {

// Item b has the rows order[starts[b] .. starts[b + 1]). Without `order` they are consecutive, and without `starts`
// every item has all the rows.
struct Items {
  const int *order, *starts;
  int count;
  int64_t rows;

  JS_INLINE int64_t begin(int item) const { return starts ? starts[item] : 0; }
  JS_INLINE int64_t size(int item) const { return starts ? starts[item + 1] - starts[item] : rows; }
  JS_INLINE int64_t row(int64_t position) const { return order ? order[position] : position; }
};

// Every step-th row of one chunk, from its offset-th.
class Span {
 public:
  const int item;

  JS_INLINE Span(const Items& items, int chunks, uint32_t part, int offset, int step)
      : item(part / chunks), order_(items.order), offset_(offset), step_(step) {
    const uint32_t size = items.size(item), length = (size + chunks - 1) / chunks, chunk = part % chunks;
    begin_ = items.begin(item) + lesser(size, chunk * length);
    end_ = items.begin(item) + lesser(size, (chunk + 1) * length);
  }

  // These two describe the whole chunk.
  JS_INLINE int chunk_size() const { return end_ - begin_; }
  JS_INLINE int64_t first_row() const { return row(begin_); }

  // use(row, fetch(row)) for each row in order. On the GPU several fetches go out before the first use.
  template <int Batch, class Fetch, class Use>
  JS_DEVICE void each(Fetch fetch, Use use) const {
    int position = begin_ + offset_;
#ifdef __CUDACC__
    for (; position + (Batch - 1) * step_ < end_; position += Batch * step_) {
      decltype(fetch(int64_t())) fetched[Batch];
      JS_UNROLL
      for (int i = 0; i < Batch; ++i) fetched[i] = fetch(row(position + i * step_));
      JS_UNROLL
      for (int i = 0; i < Batch; ++i) use(row(position + i * step_), fetched[i]);
    }
#pragma unroll 1
#endif
    for (; position < end_; position += step_) use(row(position), fetch(row(position)));
  }

 private:
  JS_INLINE int64_t row(int position) const { return order_ ? order_[position] : position; }

  const int* order_;
  int offset_, step_, begin_, end_;
};

template <class S>
struct Partials {
  S* states;
  int channels, chunks;

  JS_INLINE S& at(int64_t item, int c, int chunk) const { return states[(item * channels + c) * chunks + chunk]; }
};

// The state of N sums.
template <class A, int N>
struct Sums {
  A at[N] = {};

  JS_INLINE void merge(const Sums& other) {
    for (int i = 0; i < N; ++i) at[i] += other.at[i];
  }
};

}  // namespace jsparse

#ifdef __CUDACC__
#include "cuda/sweep.cuh"
#else
#include "cpu/sweep.h"
#endif
