// Passes over a feature array, item by item, for norms and pooling, or row by row.
//
// Each item's rows are cut into chunks. A worker gets a Span of one chunk's rows and V channels from c:
//
//   for_each_span<V>(ctx, items, channels, f)          f(span, c)
//   reduce_spans<V, S>(ctx, items, channels, f)        f(span, c, states); returns each chunk's merged states
//   fold<S>(ctx, n, lists, term, finish)               finish(list, the merge of term(list, j) over j < list.count),
//                                                      with list = lists(i) for each i < n
//   for_each_pack<V>(ctx, rows, channels, f)           f(row, c), in any order
//   for_each_row<V>(ctx, rows, channels, f)            f(row, team); see Team
//   with_packs<T>(channels, pointers, f)               f(V as a constant), for the widest V that the arrays allow
//
// A state S starts as S{} and has merge(other). The order of merges depends on the items' sizes, and on a GPU also
// on the channels, the arrays' alignment and the number of multiprocessors.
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

// The item of a row is the first of its `columns` values. A row whose item isn't below `count` is in none.
struct ItemColumn {
  const int* values;
  int columns, count;

  // Returns `count` for none.
  JS_INLINE uint32_t of(int64_t row) const { return lesser<uint32_t>(values[row * columns], count); }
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
#ifdef __CUDACC__
    int position = begin_ + offset_;
    const auto batch = [&](auto exists) {
      decltype(fetch(int64_t())) fetched[Batch];
      JS_UNROLL
      for (int i = 0; i < Batch; ++i) fetched[i] = fetch(row(exists(i) ? position + i * step_ : position));
      JS_UNROLL
      for (int i = 0; i < Batch; ++i)
        if (exists(i)) use(row(position + i * step_), fetched[i]);
    };
    for (; position + (Batch - 1) * step_ < end_; position += Batch * step_) batch([](int) { return true; });
    if (position < end_) batch([&](int i) { return i + 1 < Batch && position + i * step_ < end_; });
#else
    for (int position = begin_ + offset_; position < end_; position += step_) use(row(position), fetch(row(position)));
#endif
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

  // Worked out once for all its terms. With divisions between them, a GPU would wait for each load in turn.
  struct List {
    int64_t group, count;
    int item, first_channel, chunks;
    const S* states;
  };

  JS_INLINE List operator()(int64_t group) const {
    const int item = divide(group, partials.channels / size), chunks = partials.chunks.of(item);
    const int first_channel = group * size - int64_t(item) * partials.channels;
    return {group, int64_t(size) * chunks, item, first_channel, chunks, &partials.at(item, first_channel, 0)};
  }
};

// The lists of a fold whose results all have as many terms. Each stands for its number.
struct EqualTerms {
  int64_t count;

  struct List {
    int64_t number, count;
    JS_INLINE operator int64_t() const { return number; }
  };

  JS_INLINE List operator()(int64_t number) const { return {number, count}; }
};

// The state of N sums.
template <class A, int N>
struct alignas(N == 2 ? 2 * sizeof(A) : sizeof(A)) Sums {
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
