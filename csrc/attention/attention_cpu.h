// Attention on the CPU. A tile's own rows lie across the lanes of the vectors, and every array here is [...][kTile].
// So both kinds of product are the convolution's micro-kernel, and a softmax needs no sum across lanes.
#pragma once

#include "attention/attention.h"
#include "core/microkernel_cpu.h"
#include "core/workspace_cpu.h"
#include "layers/smooth.h"

namespace jsparse {

// 2^x for x <= 0, by a least-squares fit from -1/2 to 1/2. What would soon be subnormal, and slow, is zero.
JS_INLINE float power_of_two(float x) {
  constexpr float kRounder = 0x1.8p23f, kVanishes = -90;  // adding the first leaves the nearest integer in the low bits
  const float shifted = x + kRounder, r = x - (shifted - kRounder);
  const float near_one =
      polynomial(r, 1, 6.93147182e-1f, 2.40226477e-1f, 5.55032901e-2f, 9.61837359e-3f, 1.33998482e-3f, 1.53707049e-4f);
  const float power = near_one * same_bits<float>((same_bits<uint32_t>(shifted) + 127) << 23);
  return x < kVanishes ? 0 : power;
}

JS_INLINE double power_of_two(double x) { return std::exp2(x); }

// One thread's work on one head of one tile.
template <class T>
class TileWork {
 public:
  static constexpr int kTile = kMaxVectors * kLanes<T>, kBlock = 48;  // the other side's rows come a block at a time
  using Lanes = T[kTile];

  // Calls f(work, tile) for each head of each tile.
  template <class F>
  static void for_each_tile(Context& ctx, const Attention<T>& job, Owner owner, F f) {
    const AttentionTiles tiles = plan_tiles(ctx, job, owner, kTile);
    const PerThread<char> works(ctx, sizeof(TileWork));
    run_tasks(tiles.count * job.heads, [&](int64_t task) {
      const AttentionTile tile = tiles.at[task % tiles.count];
      if (tile.begin == tile.end) return;
      TileWork& work = *reinterpret_cast<TileWork*>(works.mine());
      work.own_ = owner == Owner::kQueries ? job.queries : job.keys;
      work.other_ = owner == Owner::kQueries ? job.keys : job.queries;
      work.tile_ = tile, work.head = task / tiles.count, work.size_ = job.size;
      f(work, tile);
    });
  }

  int head;
  alignas(64) Lanes own[2][kMaxHeadSize], sums[2][kMaxHeadSize], scores[2][kBlock];

  void read_own(Lanes* to, Heads<const T> from) const {
    clear(to);
    for (int lane = 0; lane < tile_.end - tile_.begin; ++lane) {
      const T* row = from.at(own_.row(tile_.begin + lane), head);
      for (int c = 0; c < size_; ++c) to[c][lane] = row[c];
    }
  }

  template <class Factor>
  void write_own(Heads<T> to, const Lanes* from, Factor factor_of_lane) const {
    for (int lane = 0; lane < tile_.end - tile_.begin; ++lane) {
      T *row = to.at(own_.row(tile_.begin + lane), head), factor = factor_of_lane(lane);
      for (int c = 0; c < size_; ++c) row[c] = from[c][lane] * factor;
    }
  }

  void clear(Lanes* array) const { std::memset(array, 0, round_up(size_, kChannelsAtOnce) * sizeof(Lanes)); }

  // Calls f(first position, count) for each block of the other side, with the rows of both arrays at hand.
  template <class F>
  void for_each_block(Heads<const T> first, Heads<const T> second, F f) {
    for (int at = tile_.first; at < tile_.last; at += kBlock) {
      count_ = lesser(kBlock, tile_.last - at);
      for (int i = 0; i < count_; ++i) {
        const int row = other_.row(at + i), ahead = other_.row(lesser(at + i + kBlock, tile_.last - 1));
        prefetch_row(first.at(ahead, head), size_), prefetch_row(second.at(ahead, head), size_);
        copy_row(others_[0][i], first.at(row, head)), copy_row(others_[1][i], second.at(row, head));
      }
      f(at, count_);
    }
  }

  // scores[which][i] = factor * (row i of that array of the block) . own[which]
  // Every pass must round a score alike, or a large one would be far from its log-sum-exp. So this stays out of line.
  __attribute__((noinline)) void score(int which, T factor) {
    for (int first = 0; first < count_; first += kRowsAtOnce) {
      const T* rows[kRowsAtOnce];
      T* to[kRowsAtOnce];
      for (int r = 0; r < kRowsAtOnce; ++r)
        rows[r] = others_[which][lesser(first + r, count_ - 1)], to[r] = scores[which][first + r];
      multiply<T, kRowsAtOnce, kMaxVectors, 1, false>(rows, own[which][0], size_, to, factor);
    }
  }

  // to += the sum over i of weights[i] * (row i of that array of the block)
  __attribute__((noinline)) void accumulate(Lanes* to, const Lanes* weights, int which) const {
    for (int first = 0; first < size_; first += kChannelsAtOnce) {
      const T* columns[kChannelsAtOnce];
      T* channels[kChannelsAtOnce];
      for (int c = 0; c < kChannelsAtOnce; ++c)
        columns[c] = others_[which][0] + lesser(first + c, size_ - 1), channels[c] = to[first + c];
      multiply<T, kChannelsAtOnce, kMaxVectors, kPitch>(columns, weights[0], count_, channels);
    }
  }

 private:
  static constexpr int kRowsAtOnce = 6, kChannelsAtOnce = 4;
  static constexpr int kPitch = kMaxHeadSize + 64 / sizeof(T);  // an odd number of lines spreads rows over the cache

  // A call of memcpy would cost more than so short a copy. The last vector may overlap the one before.
  JS_INLINE void copy_row(T* to, const T* from) const {
    constexpr int V = kLanes<T>;
    if (size_ < V) return void(std::copy_n(from, size_, to));
    for (int c = 0; c < size_; c += V)
      std::memcpy(to + lesser(c, size_ - V), from + lesser(c, size_ - V), kVectorBytes);
  }

  alignas(64) T others_[2][kBlock][kPitch];
  Side own_, other_;
  AttentionTile tile_;
  int size_, count_;
};

// Fills y and log_sum_exp. A query that has no keys gets zeros. `Size` and `Exact` matter only on a GPU.
template <int Size, bool Exact, class T>
void attend(Context& ctx, const Attention<T>& job) {
  using Work = TileWork<T>;
  Work::for_each_tile(ctx, job, Owner::kQueries, [&](Work& work, AttentionTile tile) {
    alignas(64) typename Work::Lanes top, total = {}, keep;
    std::fill_n(top, Work::kTile, -INFINITY);
    work.read_own(work.own[0], job.q), work.clear(work.sums[0]);
    work.for_each_block(job.k, job.v, [&](int, int count) {
      work.score(0, job.factor());
      JS_LANES
      for (int lane = 0; lane < Work::kTile; ++lane) keep[lane] = top[lane];
      for (int i = 0; i < count; ++i) {
        JS_LANES
        for (int lane = 0; lane < Work::kTile; ++lane) top[lane] = greater(top[lane], work.scores[0][i][lane]);
      }
      JS_LANES
      for (int lane = 0; lane < Work::kTile; ++lane) total[lane] *= keep[lane] = power_of_two(keep[lane] - top[lane]);
      for (int c = 0; c < job.size; ++c) {
        JS_LANES
        for (int lane = 0; lane < Work::kTile; ++lane) work.sums[0][c][lane] *= keep[lane];
      }
      alignas(64) typename Work::Lanes added = {};  // summed apart, which keeps the total of a long group accurate
      for (int i = 0; i < count; ++i) {
        JS_LANES
        for (int lane = 0; lane < Work::kTile; ++lane)
          added[lane] += work.scores[0][i][lane] = power_of_two(work.scores[0][i][lane] - top[lane]);
      }
      JS_LANES
      for (int lane = 0; lane < Work::kTile; ++lane) total[lane] += added[lane];
      work.accumulate(work.sums[0], work.scores[0], 1);
    });
    work.write_own(job.y, work.sums[0], [&](int lane) { return total[lane] == 0 ? 0 : 1 / total[lane]; });
    for (int at = tile.begin; at < tile.end; ++at)
      job.log_sum_exp[int64_t(at) * job.heads + work.head] = top[at - tile.begin] + std::log2(total[at - tile.begin]);
  });
}

// Fills dq, dk and dv. With p a probability, its score has the gradient p * (dy . value - baseline), where the
// query's baseline is dy . y.
template <int Size, bool Exact, class T>
void attention_grad(Context& ctx, const Attention<T>& job) {
  using Work = TileWork<T>;
  T* baselines = ctx.scratch<T>(int64_t(job.queries.rows) * job.heads);
  Work::for_each_tile(ctx, job, Owner::kQueries, [&](Work& work, AttentionTile tile) {
    alignas(64) typename Work::Lanes log_sum_exp = {}, baseline = {};
    work.read_own(work.own[0], job.q), work.read_own(work.own[1], job.dy), work.clear(work.sums[0]);
    work.read_own(work.sums[1], {job.y.data, job.y.row_stride, job.y.head_stride});
    for (int c = 0; c < job.size; ++c) {
      JS_LANES
      for (int lane = 0; lane < Work::kTile; ++lane) baseline[lane] += work.own[1][c][lane] * work.sums[1][c][lane];
    }
    for (int lane = 0; lane < tile.end - tile.begin; ++lane) {
      const int64_t at = int64_t(tile.begin + lane) * job.heads + work.head;
      log_sum_exp[lane] = job.log_sum_exp[at], baselines[at] = baseline[lane];
    }
    work.for_each_block(job.k, job.v, [&](int, int count) {
      work.score(0, job.factor()), work.score(1, 1);
      for (int i = 0; i < count; ++i) {
        T *scores = work.scores[0][i], *slopes = work.scores[1][i];
        JS_LANES
        for (int lane = 0; lane < Work::kTile; ++lane)
          slopes[lane] = power_of_two(scores[lane] - log_sum_exp[lane]) * (slopes[lane] - baseline[lane]);
      }
      work.accumulate(work.sums[0], work.scores[1], 0);
    });
    work.write_own(job.dq, work.sums[0], [&](int) { return job.scale; });
  });
  Work::for_each_tile(ctx, job, Owner::kKeys, [&](Work& work, AttentionTile) {
    work.read_own(work.own[0], job.k), work.read_own(work.own[1], job.v);
    work.clear(work.sums[0]), work.clear(work.sums[1]);
    work.for_each_block(job.q, job.dy, [&](int first, int count) {
      work.score(0, job.factor()), work.score(1, 1);
      for (int i = 0; i < count; ++i) {
        const int64_t at = int64_t(first + i) * job.heads + work.head;
        T *scores = work.scores[0][i], *slopes = work.scores[1][i];
        const T log_sum_exp = job.log_sum_exp[at], baseline = baselines[at];
        JS_LANES
        for (int lane = 0; lane < Work::kTile; ++lane) {
          scores[lane] = power_of_two(scores[lane] - log_sum_exp);
          slopes[lane] = scores[lane] * (slopes[lane] - baseline);
        }
      }
      work.accumulate(work.sums[0], work.scores[1], 0), work.accumulate(work.sums[1], work.scores[0], 1);
    });
    work.write_own(job.dk, work.sums[0], [&](int) { return job.scale; });
    work.write_own(job.dv, work.sums[1], [](int) { return T(1); });
  });
}

}  // namespace jsparse
