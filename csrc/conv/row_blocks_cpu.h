// Cutting the output rows of a convolution into blocks of about equal work.
//
// A cloud's dense parts have several times the pairs per row of its sparse ones. With only a few blocks for each
// thread, blocks of equal length would leave most threads waiting for one.
#pragma once

#include <vector>

#include "conv/pairs.h"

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

}  // namespace jsparse
