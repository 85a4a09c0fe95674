// Cutting the output rows of a convolution into blocks of about equal work, and walking those tap by tap.
//
// A cloud's dense parts have several times the pairs per row of its sparse ones. With only a few blocks for each
// thread, blocks of equal length would leave most threads waiting for one.
#pragma once

#include <vector>

#include "conv/pairs.h"
#include "core/workspace_cpu.h"

namespace jsparse {

// The first row of each block, and then the number of rows. There are about `blocks`, and more where one would pass
// `longest` rows.
inline std::vector<int> cut_rows(const PairLists& lists, int64_t blocks, int longest) {
  constexpr int kBinRows = 12;  // a multiple of the micro-kernel's usual 6
  const int64_t bins = ceil_div(lists.stride, kBinRows);
  int64_t pairs = 0;
  for (int tap = 0; tap < lists.taps; ++tap) pairs += lists.count(tap);

  // A row costs about as much as one more pair. The pairs are only sampled.
  const int every = 1 + pairs / (4096 + 64 * blocks);
  std::vector<int64_t> work(bins, kBinRows);
  int64_t total = bins * kBinRows;
  for (int tap = 0; tap < lists.taps; ++tap)
    for (int64_t i = int64_t(every) * tap / lists.taps; i < lists.count(tap); i += every, total += every)
      work[lists.at(tap, i).target / kBinRows] += every;

  std::vector<int> starts{0};
  for (int64_t bin = 1, done = work[0], share = 0; bin < bins; done += work[bin++]) {
    const int64_t reached = double(done) / total * blocks;
    if (reached > share || (bin + 1) * kBinRows - starts.back() > longest) starts.push_back(bin * kBinRows);
    share = reached;
  }
  starts.push_back(lists.stride);
  return starts;
}

// The pairs from `begin` to `end` of one tap, which are those that end in a block.
template <class Sum>
struct TapBlock {
  const PairLists lists;
  int tap, begin, end;
  Sum* sums;
  int first_row, width;

  JS_INLINE int64_t source(int pair) const { return lists.at(tap, pair).source; }
  JS_INLINE Sum* sums_of(int pair) const { return sums + int64_t(lists.at(tap, pair).target - first_row) * width; }
};

// A task owns a block of rows, with `width` sums each, that stays in L2. It calls add_tap(TapBlock) for each tap in
// order, and then store_row(row, sums) for each row.
template <class Sum, class AddTap, class StoreRow>
void sum_blocks(Context& ctx, const PairLists& lists, int width, AddTap add_tap, StoreRow store_row) {
  // Long blocks reuse each tap's weights more; short ones fit the cache and keep every thread busy.
  const int64_t fitting = greater<int64_t>(256, (lists.pairs ? 256 << 10 : 32 << 10) / (width * sizeof(Sum)));
  const int64_t rounds = ceil_div(lists.stride, fitting * omp_get_max_threads());
  const int longest = lesser(2 * fitting, round_up(lists.stride, 48));
  const auto starts = cut_rows(lists, lesser(rounds * omp_get_max_threads(), ceil_div(lists.stride, 48)), longest);
  const PerThread<Sum> workspace(ctx, int64_t(longest) * width);
  run_tasks(starts.size() - 1, [&](int64_t task) {
    const int first = starts[task], end = starts[task + 1];
    const StoreRow store = store_row;
    Sum* sums = workspace.mine();
    std::fill_n(sums, int64_t(end - first) * width, Sum(0));
    for (int tap = 0; tap < lists.taps; ++tap)
      add_tap(TapBlock<Sum>{lists, tap, lists.before(tap, first), lists.before(tap, end), sums, first, width});
    for (int64_t row = first; row < end; ++row, sums += width) store(row, sums);
  });
}

// f(length as a constant, start) for runs that cover `begin` to `end`: of `Rows`, and at last of 4, 2 and 1.
template <int Rows, class F>
JS_INLINE void in_runs(int begin, int end, F f) {
  static_assert(Rows <= 8);
  for (; begin + Rows <= end; begin += Rows) f(std::integral_constant<int, Rows>{}, begin);
  if (Rows > 4 && (end - begin) & 4) f(std::integral_constant<int, 4>{}, begin), begin += 4;
  if ((end - begin) & 2) f(std::integral_constant<int, 2>{}, begin), begin += 2;
  if ((end - begin) & 1) f(std::integral_constant<int, 1>{}, begin);
}

}  // namespace jsparse
