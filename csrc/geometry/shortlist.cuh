// The best ranks seen so far, sorted across the registers of a warp: lane l has the entries from l * Slots.
//
// A shorter list is padded at its front, so that the worst entry is always the last one of lane 31. A search for more
// than kSize neighbours runs in passes, each of which admits only ranks past those already written.
#pragma once

#include "geometry/rank.cuh"
#include "geometry/search.h"

namespace jsparse {

template <class T, int Slots>
class Shortlist {
 public:
  static constexpr int kSize = 32 * Slots;

  // Starts the pass for the neighbours from `done` on. Returns whether there can be any.
  JS_DEVICE bool open(const Search& search, int done) {
    const Rank<T> bound = search.bound<T>();
    least_ = !done ? Rank<T>{0, 0} : worst_ < bound ? Rank<T>{worst_.row + 1, worst_.distance} : bound;
    worst_ = bound;
    JS_UNROLL
    for (int s = 0; s < Slots; ++s) entries_[s] = place(search, done, s) < 0 ? Rank<T>{0, 0} : bound;
    return least_ < bound;
  }

  // Only ranks before this one can enter.
  JS_DEVICE Rank<T> worst() const { return worst_; }

  // Each lane offers one rank.
  JS_DEVICE void offer(Rank<T> mine, bool valid) {
    valid = valid && mine < worst_ && !(mine < least_);
    unsigned left = __ballot_sync(kAllLanes, valid);
    if (Slots == 1 && __popc(left) >= kMergeFrom) return merge(valid ? mine : Rank<T>::last());
    while (left) {
      const Rank<T> rank = from_lane(mine, __ffs(left) - 1);
      Rank<T> before = from_lane(entries_[Slots - 1], (lane_id() + 31) % 32);
      if (!lane_id()) before = {0, 0};
      JS_UNROLL
      for (int s = 0; s < Slots; ++s) {
        const Rank<T> entry = entries_[s];
        if (rank < entry) entries_[s] = greater(before, rank);
        before = entry;
      }
      worst_ = from_lane(entries_[Slots - 1], 31);
      left &= (left - 1) & __ballot_sync(kAllLanes, mine < worst_);
    }
  }

  JS_DEVICE void write(const Search& search, int done, int64_t query) const {
    JS_UNROLL
    for (int s = 0; s < Slots; ++s)
      if (const int at = place(search, done, s); at >= 0)
        search.table[query * search.k + done + at] = entries_[s] < search.bound<T>() ? int(entries_[s].row) : -1;
  }

 private:
  static constexpr int kMergeFrom = 8;  // fewer offers are quicker to insert one by one

  // A bitonic sort of the offers, descending, and a bitonic merge of the better half of them and the entries.
  JS_DEVICE void merge(Rank<T> mine) {
    JS_UNROLL
    for (int run = 2; run <= 32; run *= 2) mine = sort_bitonic_runs(mine, run, lane_id() & run);
    entries_[0] = sort_bitonic_runs(lesser(mine, entries_[0]), 32, true);
    worst_ = from_lane(entries_[0], 31);
  }

  // Negative for padding.
  static JS_DEVICE int place(const Search& search, int done, int slot) {
    return lane_id() * Slots + slot - greater(kSize - (search.k - done), 0);
  }

  Rank<T> entries_[Slots], least_{}, worst_{};
};

}  // namespace jsparse
