// The best k ranks seen so far: a sorted array, or a heap when k is large.
#pragma once

#include "geometry/search.h"

namespace jsparse {

template <class T>
class Shortlist {
 public:
  Shortlist() = default;

  // `room` has k places.
  Shortlist(Rank<T>* room, const Search& search, int query)
      : entries_(room), k_(search.k), skipped_(search.skip_self ? query : -1), worst_(search.bound<T>()) {}

  // Only ranks before this one can enter.
  Rank<T> worst() const { return worst_; }

  // Says that at least k ranks will be offered that are no worse than this one.
  void expect(Rank<T> rank) { worst_ = lesser(worst_, Rank<T>{rank.row + 1, rank.distance}); }

  JS_INLINE void offer(Rank<T> rank) {
    if (!(rank < worst_) || rank.row == skipped_) return;
    if (k_ > kMostSorted) return push(rank);
    int at = size_ < k_ ? size_++ : k_ - 1;
    for (; at && rank < entries_[at - 1]; --at) entries_[at] = entries_[at - 1];
    entries_[at] = rank;
    if (size_ == k_) worst_ = entries_[k_ - 1];
  }

  void write(int* rows) {
    if (k_ > kMostSorted) std::sort(entries_, entries_ + size_);
    for (int i = 0; i < k_; ++i) rows[i] = i < size_ ? int(entries_[i].row) : -1;
  }

 private:
  static constexpr int kMostSorted = 256;

  void push(Rank<T> rank) {
    if (size_ == k_) std::pop_heap(entries_, entries_ + size_--);
    entries_[size_++] = rank;
    std::push_heap(entries_, entries_ + size_);
    if (size_ == k_) worst_ = entries_[0];
  }

  Rank<T>* entries_;
  int k_, size_ = 0;
  uint32_t skipped_;
  Rank<T> worst_;
};

// A bit for each of N <= 32 distances that is at most `limit`.
template <int N, class Bits>
JS_INLINE uint32_t at_most(const Bits* distances, Bits limit) {
  uint32_t mask = 0;
#pragma omp simd reduction(| : mask)
  for (int s = 0; s < N; ++s) mask |= uint32_t(distances[s] <= limit) << s;
  return mask;
}

}  // namespace jsparse
