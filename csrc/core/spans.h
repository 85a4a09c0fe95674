// Passes over a feature array, item by item, for norms and pooling, or row by row.
//
// Each item's rows are cut into chunks. A worker gets a Span of one chunk's rows and V channels from c:
//
//   for_each_span<V>(ctx, items, channels, f)          f(span, c)
//   reduce_spans<V, S>(ctx, items, channels, f)        f(span, c, states); returns each chunk's merged states
//   fold<S>(ctx, n, terms, term, finish)               finish(i, the merge of term(i, j) over j < terms(i))
//   for_each_pack<V>(ctx, rows, channels, f)           f(row, c), in any order
//   for_each_row<V>(ctx, rows, channels, f)            f(row, team); see Team
//   with_packs<T>(channels, pointers, f)               f(V as a constant), for the widest V that the arrays allow
//
// A state S starts as S{} and has merge(other). Merges happen in an order that depends on the items' sizes alone.
#pragma once

#include <initializer_list>

#include "core/numbers.h"
#include "core/parallel.h"

namespace jsparse {

// A GPU divides 32-bit numbers much faster.
JS_INLINE int64_t divide(int64_t a, uint32_t b) { return a >> 32 ? a / b : uint32_t(a) / b; }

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

// The most rows that one worker adds up in float32. The error of a running sum grows with its length: it is 2e-6 for
// this many equal terms, and 1e-2 for a million. Longer sums are made of such runs, and those are added in float64.
constexpr int kLongestRun = 256;

// How the items are cut into chunks of at most `length` rows. Each chunk has a slot.
//
// Only the device knows the items' sizes. Item b takes the slots from b + starts[b] / length, which are enough for it
// whatever the others hold, and can be found without a prefix sum. Its last slot may stay unused.
struct Chunks {
  Items items;
  int length;

  JS_INLINE int of(int item) const { return greater(1u, (uint32_t(items.size(item)) + length - 1) / length); }
  JS_INLINE int64_t first_slot(int item) const {
    return items.starts ? item + items.starts[item] / length : int64_t(item) * of(0);
  }
  JS_INLINE int64_t slots() const { return items.starts ? items.count + items.rows / length : first_slot(items.count); }

  struct Place {
    int item, chunk;  // the chunk is negative in an unused slot
  };

  JS_DEVICE Place in_slot(uint32_t slot) const {
    if (!items.starts) return {int(slot / of(0)), int(slot % of(0))};
    // This is first_slot(b + 1) > slot, without the division.
    const int item =
        first_where(items.count, [&](int64_t b) { return items.starts[b + 1] >= (int64_t(slot) - b) * length; });
    if (item == items.count) return {item, -1};
    const int chunk = slot - first_slot(item);
    return {item, chunk < of(item) ? chunk : -1};
  }
};

// Every step-th row of one chunk, from its offset-th.
class Span {
 public:
  const int item;

  JS_INLINE Span(const Chunks& chunks, Chunks::Place place, int offset, int step)
      : item(place.item), order_(chunks.items.order), offset_(offset), step_(step) {
    const uint32_t size = chunks.items.size(item), first = place.chunk * chunks.length;
    begin_ = chunks.items.begin(item) + first;
    end_ = chunks.items.begin(item) + lesser(size, first + chunks.length);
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

// A state for each chunk and channel. Those of an item lie together, channel by channel.
template <class S>
struct Partials {
  S* states;
  int channels;
  Chunks chunks;

  JS_INLINE S& at(int item, int c, int64_t chunk) const {
    return states[chunks.first_slot(item) * channels + int64_t(c) * chunks.of(item) + chunk];
  }
};

// The partials of groups of `size` channels, as lists to fold. The groups are numbered item by item.
template <class S>
struct GroupedPartials {
  Partials<S> partials;
  int size;

  JS_INLINE int item(int64_t group) const { return divide(group, partials.channels / size); }
  JS_INLINE int first_channel(int64_t group) const { return group * size - int64_t(item(group)) * partials.channels; }
  JS_INLINE int chunks(int64_t group) const { return partials.chunks.of(item(group)); }
  JS_INLINE const S* states(int64_t group) const { return &partials.at(item(group), first_channel(group), 0); }

  // The number of states, so that this serves as a fold's `terms`.
  JS_INLINE int64_t operator()(int64_t group) const { return int64_t(size) * chunks(group); }
};

// The `terms` of a fold whose results all have as many.
struct EqualTerms {
  int64_t count;
  JS_INLINE int64_t operator()(int64_t) const { return count; }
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
#include "core/spans.cuh"
#else
#include "core/spans_cpu.h"
#endif
