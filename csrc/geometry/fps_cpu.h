// Farthest point sampling with a thread per item. An item of n points has about sqrt(n) buckets.
#pragma once

#include <vector>

#include "geometry/sampling.h"

namespace jsparse {

template <class T>
class Buckets {
 public:
  Buckets(const Sampling<T>& job, int item)
      : job_(job),
        begin_(job.sorted.starts[item]),
        end_(job.sorted.starts[item + 1]),
        size_(round_up(int(std::sqrt(end_ - begin_)), 32)),
        count_(ceil_div(end_ - begin_, size_)),
        boxes_(6 * count_),
        distances_(size_),
        gaps_(count_),
        best_(count_) {
    for (int b = 0; b < count_; ++b) {
      for (int c = 0; c < 3; ++c) {
        T low = INFINITY, high = -INFINITY;
        for (int i = start(b); i < start(b + 1); ++i)
          low = lesser(low, job.axis(c)[i]), high = greater(high, job.axis(c)[i]);
        boxes_[c * count_ + b] = low, boxes_[(3 + c) * count_ + b] = high;
      }
      find_best(b);
    }
  }

  int farthest() const {
    Rank<T> best = Rank<T>::last();
    for (const Rank<T>& rank : best_) best = lesser(best, rank);
    return best.row;
  }

  // The first sample needn't be the best of its bucket, so it updates them all.
  void take(int sample, bool first) {
    const T x = job_.cloud.at(sample, 0), y = job_.cloud.at(sample, 1), z = job_.cloud.at(sample, 2);
    const T *low = boxes_.data(), *high = low + 3 * count_;
    const int n = count_;
    T* gaps = gaps_.data();
    JS_LANES
    for (int b = 0; b < n; ++b)
      gaps[b] = squared_length(gap(x, low[b], high[b]), gap(y, low[n + b], high[n + b]),
                               gap(z, low[2 * n + b], high[2 * n + b]));
    for (int b = 0; b < n; ++b)
      if (first || job_.affects(best_[b], gaps[b], sample)) update(b, sample);
  }

 private:
  int start(int bucket) const { return lesser(begin_ + bucket * size_, end_); }

  void update(int bucket, int sample) {
    const int at = start(bucket), n = start(bucket + 1) - at;
    const int* rows = job_.sorted.order + at;
    T *sums = distances_.data(), *nearest = job_.nearest + at;
    std::fill_n(sums, n, T(0));
    for (int c = 0; c < job_.cloud.dims; ++c) {
      const T *axis = job_.axis(c) + at, centre = job_.cloud.at(sample, c);
      JS_LANES
      for (int i = 0; i < n; ++i) sums[i] = fused(axis[i] - centre, axis[i] - centre, sums[i]);
    }
    JS_LANES
    for (int i = 0; i < n; ++i) nearest[i] = rows[i] == sample ? T(kTaken) : lesser(nearest[i], sums[i]);
    find_best(bucket);
  }

  void find_best(int bucket) {
    const int at = start(bucket), n = start(bucket + 1) - at;
    const int* rows = job_.sorted.order + at;
    const T* nearest = job_.nearest + at;
    T most = kTaken;
#pragma omp simd reduction(max : most)
    for (int i = 0; i < n; ++i) most = greater(most, nearest[i]);
    uint32_t row = ~0u;
    for (int i = 0; i < n; ++i) row = lesser(row, rows[i] | -uint32_t(nearest[i] != most));
    best_[bucket] = job_.rank(most, row);
  }

  const Sampling<T>& job_;
  int begin_, end_, size_, count_;
  std::vector<T> boxes_;  // [lows and then highs of each axis][bucket]
  std::vector<T> distances_, gaps_;
  std::vector<Rank<T>> best_;
};

template <class T>
void sample_items(Context&, const Sampling<T>& job) {
  run_failing_tasks(job.cloud.item_count, [&](int64_t item) {
    const int begin = job.offsets[item], end = job.offsets[item + 1];
    if (begin == end) return;
    Buckets<T> buckets(job, item);
    for (int i = begin; i < end; ++i) {
      job.samples[i] = i == begin && job.cloud.finite(job.firsts[item]) ? job.firsts[item] : buckets.farthest();
      buckets.take(job.samples[i], i == begin);
    }
  });
}

}  // namespace jsparse
