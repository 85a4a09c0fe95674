// Attention on tensor cores. A block has one head of one tile, and all passes share one loop over the other side.
//
//   pass       own rows   other side   sums
//   forward    Q          K, V         Y += P V, with a running maximum
//   queries    Q, dY      K, V         dQ += dS K
//   keys       K, V       Q, dY        dK += dS^T Q
//   values     K          Q, dY        dV += P^T dY
//
// P is the probabilities, and dS = P * (dY V^T - baseline), where a query's baseline is dY . Y.
#pragma once

#include "attention/attention_plain.cuh"
#include "attention/tile_products.cuh"

namespace jsparse {

enum class Pass { kForward, kQueries, kKeys, kValues, kKeysAndValues };

// What the pass over queries leaves for those over keys.
struct alignas(8) QueryStatistics {
  float log_sum_exp, baseline;
};

// The job's inputs have heads of whole 16-byte chunks, padded with zeros, and are rounded if they are TF32.
template <class T>
struct TensorAttentionJob : Attention<T> {
  Heads<const T> padded_y;
  QueryStatistics* statistics;  // [heads][positions]
  AttentionTiles tiles;
};

template <class Shape>
__global__ void __launch_bounds__(Shape::kThreads, Shape::kResident)
    attention_kernel(const __grid_constant__ TensorAttentionJob<typename Shape::T> job) {
  sync_dependent_launch();
  const AttentionTile tile = job.tiles.at[blockIdx.x / job.heads];
  if (tile.begin < tile.end) Shape(job, tile, blockIdx.x % job.heads).compute();
}

// Each warp has `Fragments` of 16 rows. `Resident` blocks have registers on a multiprocessor.
template <class M, int Size, Pass P, int Warps, int Fragments, int Others, int Stages, int Resident,
          bool Warpgroups = false>
class TensorAttention {
 public:
  using T = typename M::T;
  static constexpr int kThreads = 32 * Warps, kResident = Resident;

  static void run(Context& ctx, TensorAttentionJob<T> job) {
    job.tiles = plan_tiles(ctx, job, kOwnsQueries ? Owner::kQueries : Owner::kKeys, 16 * Fragments * Warps);
    if (job.tiles.count * job.heads > INT32_MAX) throw std::runtime_error("attention has too many heads and groups");
    launch<attention_kernel<TensorAttention>>(ctx, {dim3(job.tiles.count * job.heads), kThreads, Stages * kStageBytes},
                                              job);
  }

  JS_DEVICE TensorAttention(const TensorAttentionJob<T>& job, AttentionTile tile, int head)
      : job_(job), tile_(tile), head_(head) {
    JS_UNROLL
    for (int i = 0; i < 2 * Fragments; ++i) {
      const int at = position(i / 2, i % 2);
      rows_[i / 2][i % 2] = at < tile.end ? (kOwnsQueries ? job.queries : job.keys).row(at) : -1;
    }
  }

  JS_DEVICE void compute() const {
    if constexpr (P == Pass::kForward)
      forward();
    else if constexpr (P == Pass::kQueries)
      queries();
    else
      keys_or_values();
  }

 private:
  using Products = TileProducts<M, Size, Fragments, Others, Warpgroups>;
  using Own = typename Products::Own;
  using Scores = typename Products::Scores;
  using Sums = typename Products::Sums;

  // A stage has a block of each of the other side's two arrays, and then any statistics of its queries.
  static constexpr bool kOwnsQueries = P == Pass::kForward || P == Pass::kQueries;
  static constexpr int kSecond = Products::kBlockBytes, kStatistics = 2 * kSecond;
  static constexpr int kStageBytes = round_up(kStatistics + !kOwnsQueries * Others * sizeof(QueryStatistics), 1024);
  static_assert(Stages * kStageBytes <= kTierSharedBytes && Others <= kThreads && (!Warpgroups || Warps % 4 == 0));

  JS_DEVICE int position(int fragment, int half) const {
    return tile_.begin + 16 * (threadIdx.x / 32 * Fragments + fragment) + 8 * half + lane_id() / 4;
  }

  // Over the four threads that share a row.
  template <class Op>
  static JS_DEVICE float across_row(float value, Op op) {
    value = op(value, __shfl_xor_sync(kAllLanes, value, 1));
    return op(value, __shfl_xor_sync(kAllLanes, value, 2));
  }

  static JS_DEVICE float row_sum(float value) {
    return across_row(value, [](float a, float b) { return a + b; });
  }

  // Calls f(fragment, half, column block, element of the fragment) for each of a thread's values in `Blocks` blocks.
  template <int Blocks, class F>
  static JS_DEVICE void for_each_value(F f) {
    JS_UNROLL
    for (int i = 0; i < Fragments * Blocks * 4; ++i) f(i / 4 / Blocks, i % 4 / 2, i / 4 % Blocks, i % 4);
  }

  // Calls step(stage, the rows that are left) for each block of the other side, in the warps that have rows. Past the
  // end, a block is zeros. Each thread fetches its row numbers a block ahead.
  template <class Step>
  JS_DEVICE void for_each_block(Heads<const T> first, Heads<const T> second, Step step) const {
    constexpr int kAtOnce = kThreads / Products::kRowChunks, kMine = ceil_div(Others, kAtOnce);
    constexpr int kTeam = Warpgroups ? 4 : 1;
    const Side& other = kOwnsQueries ? job_.keys : job_.queries;
    const int mine = threadIdx.x / Products::kRowChunks, chunk = threadIdx.x % Products::kRowChunks;
    const int c = chunk * 16 / sizeof(T), team = __shfl_sync(kAllLanes, threadIdx.x / 32 / kTeam, 0);
    const bool has_rows = tile_.begin + team * kTeam * 16 * Fragments < tile_.end;
    int next[kMine], copied = tile_.first, left = tile_.last - tile_.first;
    const auto fetch = [&] {
      JS_UNROLL
      for (int i = 0; i < kMine; ++i) {
        const int at = copied + mine + i * kAtOnce;
        next[i] = at < tile_.last && c < first.head_stride ? other.row(at) : -1;
      }
    };
    const auto copy = [&](uint32_t stage) {
      JS_UNROLL
      for (int i = 0; i < kMine; ++i) {
        if (Others % kAtOnce && mine + i * kAtOnce >= Others) break;
        const uint32_t to = stage + Products::place(mine + i * kAtOnce, chunk);
        copy_or_zero(to, first.at(next[i], head_) + c, next[i] >= 0);
        copy_or_zero(to + kSecond, second.at(next[i], head_) + c, next[i] >= 0);
      }
      if (const int at = copied + threadIdx.x; !kOwnsQueries && threadIdx.x < Others)
        copy_or_zero<sizeof(QueryStatistics)>(stage + kStatistics + threadIdx.x * sizeof(QueryStatistics),
                                              statistics_of(at), at < tile_.last);
      copied += Others, fetch();
    };
    fetch();
    for_each_stage<Stages, kStageBytes>(ceil_div(left, Others), copy, [&](uint32_t stage) {
      if constexpr (Warpgroups) fence_for_wgmma();
      if (has_rows) step(stage, left);
      left -= Others;
    });
  }

  JS_DEVICE QueryStatistics* statistics_of(int position) const {
    return job_.statistics + int64_t(head_) * job_.queries.rows + position;
  }

  // The exponents of 2 of a block's probabilities, before they are normalized. Keys past the end get none.
  JS_DEVICE void exponents(Scores& scores, const Own& own, uint32_t block, int left) const {
    Products::score(scores, own, block);
    to_exponents(scores, left);
  }

  JS_DEVICE void to_exponents(Scores& scores, int left) const {
    const float factor = job_.factor();
    for_each_value<Others / 8>(
        [&](int f, int, int n, int e) { scores[f][n][e] = rounded_product(scores[f][n][e], factor); });
    if (!kOwnsQueries || left >= Others) return;
    for_each_value<Others / 8>([&](int f, int, int n, int e) {
      if (8 * n + e % 2 >= left - lane_id() % 4 * 2) scores[f][n][e] = -INFINITY;
    });
  }

  using PerRow = float[Fragments][2];

  // A row's `top` follows its greatest exponent only when that is far ahead, so most blocks leave the sums as they are.
  static constexpr float kMostLead = 8;  // weights reach 2 to this power, well within float16

  static JS_DEVICE void maxima(PerRow& highest, const Scores& scores) {
    for_each_value<Others / 8>([&](int f, int half, int n, int e) {
      highest[f][half] = n || e % 2 ? fmaxf(highest[f][half], scores[f][n][e]) : scores[f][n][e];
    });
  }

  // Whether this thread's scores leave `top` as it is, and can be scaled and shifted in one step. The gradients round
  // the product in between, which matters only for large logits.
  JS_DEVICE bool is_routine(const Scores& scores, const PerRow& top) const {
    constexpr float kSmall = 64;
    PerRow highest;
    maxima(highest, scores);
    bool routine = job_.factor() > 0;
    JS_UNROLL
    for (int i = 0; i < 2 * Fragments; ++i) {
      const float own = top[i / 2][i % 2];
      routine &= (fmaf(highest[i / 2][i % 2], job_.factor(), -own) <= kMostLead) & (fabsf(own) < kSmall);
    }
    return routine;
  }

  static JS_DEVICE void raise_top(const Scores& exponents, PerRow& top, PerRow& total, Sums& y) {
    PerRow highest, keep;
    maxima(highest, exponents);
    JS_UNROLL
    for (int i = 0; i < 2 * Fragments; ++i) {
      const int f = i / 2, half = i % 2;
      const float greatest = across_row(highest[f][half], [](float a, float b) { return fmaxf(a, b); });
      const bool is_ahead = greatest - top[f][half] > kMostLead;
      total[f][half] *= keep[f][half] = is_ahead ? power_of_two(top[f][half] - greatest) : 1;
      if (is_ahead) top[f][half] = greatest;
    }
    for_each_value<Size / 8>([&](int f, int half, int n, int e) { y[f][n][e] *= keep[f][half]; });
  }

  JS_DEVICE void forward() const {
    Own q;
    Products::read(q, job_.q, rows_, head_);
    Sums y = {};
    PerRow top, total = {};  // each thread sums its own columns until the end
    for_each_value<1>([&](int f, int half, int, int) { top[f][half] = -INFINITY; });
    for_each_block(job_.k, job_.v, [&](uint32_t stage, int left) {
      Scores p = {};
      Products::score(p, q, stage);
      float factor = job_.factor();
      if (!__all_sync(kAllLanes, left >= Others && is_routine(p, top))) {
        to_exponents(p, left), factor = 1;
        raise_top(p, top, total, y);
      }
      for_each_value<Others / 8>([&](int f, int half, int n, int e) {
        total[f][half] += p[f][n][e] = power_of_two(fmaf(p[f][n][e], factor, -top[f][half]));
      });
      Products::accumulate(y, p, stage + kSecond);
    });
    JS_UNROLL
    for (int i = 0; i < 2 * Fragments; ++i) {
      const float sum = total[i / 2][i % 2] = row_sum(total[i / 2][i % 2]);
      if (rows_[i / 2][i % 2] >= 0 && lane_id() % 4 == 0)
        job_.log_sum_exp[int64_t(position(i / 2, i % 2)) * job_.heads + head_] = top[i / 2][i % 2] + log2f(sum);
    }
    Products::write(job_.y, y, rows_, head_, job_.size,
                    [&](int f, int half) { return total[f][half] == 0 ? 0 : 1 / total[f][half]; });
  }

  JS_DEVICE void queries() const {
    Own q, dy;
    Products::read(q, job_.padded_y, rows_, head_), Products::read(dy, job_.dy, rows_, head_);
    QueryStatistics of[Fragments][2] = {};
    JS_UNROLL
    for (int i = 0; i < Fragments * Products::kSteps * 4; ++i) {
      const int f = i / 4 / Products::kSteps, step = i / 4 % Products::kSteps;
      Pack<T, M::kPerWord> result, grad;
      memcpy(&result, &q[f][step][i % 4], 4), memcpy(&grad, &dy[f][step][i % 4], 4);
      for (int e = 0; e < M::kPerWord; ++e) of[f][i % 2].baseline += result.wide(e) * grad.wide(e);
    }
    JS_UNROLL
    for (int i = 0; i < 2 * Fragments; ++i) {
      QueryStatistics& mine = of[i / 2][i % 2];
      mine.baseline = row_sum(mine.baseline);
      if (rows_[i / 2][i % 2] < 0) continue;
      mine.log_sum_exp = job_.log_sum_exp[int64_t(position(i / 2, i % 2)) * job_.heads + head_];
      if (lane_id() % 4 == 0) *statistics_of(position(i / 2, i % 2)) = mine;
    }
    Products::read(q, job_.q, rows_, head_);
    Sums dq = {};
    for_each_block(job_.k, job_.v, [&](uint32_t stage, int left) {
      Scores p = {}, slopes = {};
      exponents(p, q, stage, left);
      Products::score(slopes, dy, stage + kSecond);
      for_each_value<Others / 8>([&](int f, int half, int n, int e) {
        slopes[f][n][e] = power_of_two(p[f][n][e] - of[f][half].log_sum_exp) * (slopes[f][n][e] - of[f][half].baseline);
      });
      Products::accumulate(dq, slopes, stage);
    });
    Products::write(job_.dq, dq, rows_, head_, job_.size, [&](int, int) { return job_.scale; });
  }

  // Queries past the end are zeros, with statistics of zero, and so add nothing.
  JS_DEVICE void keys_or_values() const {
    constexpr bool kKeys = P != Pass::kValues, kValues = P != Pass::kKeys;
    Own k, v;
    Products::read(k, job_.k, rows_, head_);
    if constexpr (kKeys) Products::read(v, job_.v, rows_, head_);
    Sums dk = {}, dv = {};
    for_each_block(job_.q, job_.dy, [&](uint32_t stage, int left) {
      Scores p = {}, slopes = {};
      exponents(p, k, stage, left);
      if constexpr (kKeys) Products::score(slopes, v, stage + kSecond);
      for_each_value<Others / 8>([&](int f, int, int n, int e) {
        QueryStatistics of[2];
        const auto words = load_shared<4>(stage + kStatistics + (8 * n + lane_id() % 4 * 2) * sizeof(QueryStatistics));
        memcpy(of, &words, sizeof(of));
        p[f][n][e] = power_of_two(p[f][n][e] - of[e % 2].log_sum_exp);
        slopes[f][n][e] = p[f][n][e] * (slopes[f][n][e] - of[e % 2].baseline);
      });
      if constexpr (kValues) Products::accumulate(dv, p, stage + kSecond);
      if constexpr (kKeys) Products::accumulate(dk, slopes, stage);
    });
    if constexpr (kKeys) Products::write(job_.dk, dk, rows_, head_, job_.size, [&](int, int) { return job_.scale; });
    if constexpr (kValues) Products::write(job_.dv, dv, rows_, head_, job_.size, [](int, int) { return 1.f; });
  }

  const TensorAttentionJob<T>& job_;
  const AttentionTile tile_;
  const int head_;
  typename Products::Rows rows_;
};

}  // namespace jsparse
