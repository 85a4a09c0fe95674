// Looking up the neighbours of a run of sites on the CPU.
//
// Whether a probe hits is close to a coin toss, and a wrong guess costs more than the probe. So each round sorts the
// open probes into hits and retries without a branch. The centres are hashed once, for all offsets.
#pragma once

#include "common/lookup.h"

namespace jsparse {

template <int W>
class LookupBatch {
 public:
  static constexpr int kSize = 512;

  LookupBatch(const Lookup<W>& lookup, const Site<W>* centres, int n) : lookup_(lookup), centres_(centres), n_(n) {
    for (int i = 0; i < n; ++i) sums_[i] = Lookup<W>::linear_hash(centres[i]);
  }

  // hit(i, row) for each centre i at which the table has a site, `offset` away.
  template <class Hit>
  void find(const Site<W> offset, Hit hit) const {
    const Lookup<W> lookup = lookup_;
    const uint64_t shift = Lookup<W>::linear_hash(offset);
    uint32_t slots[kSize], tags[kSize];
    int open[kSize], candidates[kSize], rows[kSize];
    for (int i = 0, n = n_; i < n; ++i) {
      const auto probe = lookup.start(sums_[i] + shift);
      slots[i] = probe.slot, tags[i] = probe.tag, open[i] = i;
    }
    for (int opened = n_, retries; opened; opened = retries) {
      int taken = 0, tagged = retries = 0;
      for (int j = 0; j < opened; ++j) __builtin_prefetch(lookup.slots + slots[open[j]]);
      for (int j = 0; j < opened; ++j) candidates[taken] = open[j], taken += lookup.slots[slots[open[j]]] != 0;
      for (int j = 0; j < taken; ++j) {
        const uint32_t i = candidates[j], entry = lookup.slots[slots[i]];
        const bool same_tag = (entry & ~lookup.row_mask) == tags[i];
        slots[i] = lookup.after(slots[i]);
        candidates[tagged] = i, rows[tagged] = (entry & lookup.row_mask) - 1, tagged += same_tag;
        open[retries] = i, retries += !same_tag;
      }
      for (int j = 0; j < tagged; ++j) {
        int64_t differ = 0;
        for (int c = 0; c < W; ++c)
          differ |= int64_t(centres_[candidates[j]][c]) + offset[c] - lookup.sites[rows[j]][c];
        if (differ)
          open[retries++] = candidates[j];
        else
          hit(candidates[j], rows[j]);
      }
    }
  }

 private:
  const Lookup<W>& lookup_;
  const Site<W>* centres_;
  int n_;
  uint64_t sums_[kSize];
};

}  // namespace jsparse
