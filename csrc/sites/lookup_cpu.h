// Looking up the neighbours of a run of sites on the CPU.
//
// Most probes of a scan miss, and a mispredicted branch costs more than a probe. So a sieve turns the misses away
// first, with no branch. The centres are hashed once, for all offsets.
#pragma once

#include "core/passing_cpu.h"
#include "sites/lookup.h"

namespace jsparse {

// A Bloom filter on the sites' linear hashes. Each site sets two bits of one word, and there are 8 to 16 bits per site.
class Sieve {
 public:
  // For fewer `probes` than sites it isn't worth filling, and passes everything.
  template <int W>
  Sieve(Context& ctx, const Lookup<W>& lookup, int64_t probes) {
    const int64_t sites = probes < lookup.rows ? 0 : lookup.rows;
    const int bits = bit_width(1 + sites / 8), shift = shift_ = 64 - bits;
    uint64_t* words = words_ = ctx.scratch<uint64_t>(int64_t(1) << bits);
    std::fill_n(words, int64_t(1) << bits, sites ? 0 : ~uint64_t(0));
    for (int64_t row = 0; row < sites; ++row) {
      const uint64_t hash = Lookup<W>::linear_hash(lookup.sites[row]);
      words[hash >> shift] |= bits_of(hash);
    }
  }

  bool passes(uint64_t hash) const { return !(bits_of(hash) & ~words_[hash >> shift_]); }

 private:
  static uint64_t bits_of(uint64_t hash) { return uint64_t(1) << (hash >> 30 & 63) | uint64_t(1) << (hash >> 24 & 63); }

  int shift_;
  uint64_t* words_;
};

template <int W>
class LookupBatch {
 public:
  static constexpr int kSize = 1024;

  LookupBatch(const Lookup<W>& lookup, const Sieve& sieve, const Site<W>* centres, int n)
      : lookup_(lookup), sieve_(sieve), centres_(centres), n_(n) {
    for (int i = 0; i < n; ++i) sums_[i] = Lookup<W>::linear_hash(centres[i]);
  }

  // hit(i, row) for each centre i at which the table has a site, `offset` away.
  template <class Hit>
  void find(const int* offset, Hit hit) const {
    const Lookup<W> lookup = lookup_;
    const Sieve sieve = sieve_;
    Site<W> step{};
    std::copy_n(offset, W - 1, step.at + 1);
    const uint64_t shift = Lookup<W>::linear_hash(step);
    int open[kSize], opened = 0;
    for_each_passing(
        n_, [&](int i) { return sieve.passes(sums_[i] + shift); },
        [&](int i) { __builtin_prefetch(lookup.slots + lookup.start(sums_[i] + shift).slot), open[opened++] = i; });
    for (int j = 0; j < opened; ++j)
      if (const int row = lookup.find_beside(centres_[open[j]], step.at + 1); row >= 0) hit(open[j], row);
  }

 private:
  const Lookup<W>& lookup_;
  const Sieve& sieve_;
  const Site<W>* centres_;
  int n_;
  uint64_t sums_[kSize];
};

}  // namespace jsparse
