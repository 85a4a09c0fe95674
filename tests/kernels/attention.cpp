// Attention and its gradients against plain loops, at sizes that reach every kernel, and rotary positions.
#include <numeric>

#include "attention/rotary.h"
#include "harness.h"

#ifdef __CUDACC__
#include "attention/attention.cuh"
#else
#include "attention/attention_cpu.h"
#endif

constexpr int kHeads = 2, kSelf = -1;

struct Case {
  std::vector<int> starts;
  int patch, context;  // the keys of each group, or kSelf
  double scale;
};

// y, and then the gradients of q, k and v. Rows are [kHeads][size].
std::vector<std::vector<double>> expected(const Case& shape, const std::vector<int>& order, int size,
                                          const std::vector<double> (&given)[4]) {
  const auto& [q, k, v, dy] = given;
  std::vector<std::vector<double>> results = {q, q, k, v};
  for (auto& result : results) std::fill(result.begin(), result.end(), 0);
  for (size_t group = 0; group + 1 < shape.starts.size(); ++group) {
    const int begin = shape.starts[group], end = shape.starts[group + 1];
    for (int i = 0; i < (end - begin) * kHeads; ++i) {
      const int place = i / kHeads, head = i % kHeads, query = (order[begin + place] * kHeads + head) * size;
      const int last = lesser<int64_t>(end, begin + (place / shape.patch + int64_t(1)) * shape.patch);
      std::vector<int> keys;
      for (int at = greater(begin, last - shape.patch); shape.context == kSelf && at < last; ++at)
        keys.push_back((order[at] * kHeads + head) * size);
      for (int at = 0; at < shape.context; ++at) keys.push_back(((group * shape.context + at) * kHeads + head) * size);
      std::vector<double> p, slopes;
      double top = -INFINITY, total = 0, baseline = 0;
      for (int key : keys) {
        p.push_back(shape.scale * std::inner_product(&q[query], &q[query] + size, &k[key], 0.0));
        slopes.push_back(std::inner_product(&dy[query], &dy[query] + size, &v[key], 0.0));
        top = greater(top, p.back());
      }
      for (double& each : p) total += each = std::exp(each - top);
      for (size_t j = 0; j < keys.size(); ++j) baseline += (p[j] /= total) * slopes[j];
      for (size_t j = 0; j < keys.size(); ++j)
        for (int c = 0; c < size; ++c) {
          const double slope = shape.scale * p[j] * (slopes[j] - baseline);
          results[0][query + c] += p[j] * v[keys[j] + c], results[1][query + c] += slope * k[keys[j] + c];
          results[2][keys[j] + c] += slope * q[query + c], results[3][keys[j] + c] += p[j] * dy[query + c];
        }
    }
  }
  return results;
}

template <class T, int Size, bool Exact>
void check_case(const Case& shape, int size) {
  const int groups = shape.starts.size() - 1, rows = shape.starts.back(), channels = kHeads * size;
  const int key_rows = shape.context == kSelf ? rows : groups * shape.context;
  std::vector<int> order(rows);
  std::iota(order.begin(), order.end(), 0), std::shuffle(order.begin(), order.end(), generator);
  const std::vector<double> given[] = {eighths(rows * channels), eighths(key_rows * channels),
                                       eighths(key_rows * channels), eighths(rows * channels)};
  Arena ctx;
  const Side queries{rows, ctx.upload<int>(order), ctx.upload<int>(shape.starts), 0};
  const Side keys = shape.context == kSelf ? queries : Side{key_rows, nullptr, nullptr, shape.context};
  const auto input = [&](int i) { return Heads<const T>{ctx.upload<T>(given[i]), channels, size}; };
  const auto output = [&](int i) { return Heads<T>{ctx.upload<T>(std::vector(given[i].size(), NAN)), channels, size}; };
  Attention<T> job{queries, keys, groups, shape.patch, kHeads, size, Wide<T>(shape.scale)};
  job.q = input(0), job.k = input(1), job.v = input(2), job.dy = input(3);
  job.y = output(0), job.dq = output(0), job.dk = output(1), job.dv = output(2);
  job.log_sum_exp = ctx.scratch<Wide<T>>(rows * kHeads);
  attend<Size, Exact>(ctx, job), attention_grad<Size, Exact>(ctx, job);

  const auto wanted = expected(shape, order, size, given);
  const T* results[] = {job.y.data, job.dq.data, job.dk.data, job.dv.data};
  for (int i = 0; i < 4; ++i) {
    const auto got = ctx.download(results[i], wanted[i].size());
    double largest = 1;
    for (double value : wanted[i]) largest = greater(largest, std::abs(value));
    for (size_t at = 0; at < got.size(); ++at) {
      // Softmaxes this sharp are a choice of one key, or of a few that tie. Their gradients need only be numbers.
      if (i && shape.scale > 1e6) {
        EXPECT(std::isfinite(got[at]) || (i < 3 && sizeof(T) == 2 && std::isinf(got[at])));
      } else {
        EXPECT((is_near<std::conditional_t<Exact, T, uint16_t>>(got[at], wanted[i][at], largest)));
      }
    }
  }
}

template <class T, bool Exact>
void check_sizes() {
  const Case cases[] = {{{0}, kNoPatches, kSelf, 1},
                        {{0, 1, 1, 2, 40, 231}, kNoPatches, kSelf, 0.25},
                        {{0, 5, 5, 53, 130}, 24, kSelf, -0.25},
                        {{0, 333}, 150, kSelf, 0.25},
                        {{0, 70, 70, 75}, kNoPatches, 67, 0.25},
                        {{0, 3}, kNoPatches, 0, 1},
                        {{0, 70}, kNoPatches, kSelf, 1e9}};
  for (const Case& shape : cases) {
    check_case<T, 16, Exact>(shape, 3), check_case<T, 16, Exact>(shape, 16), check_case<T, 32, Exact>(shape, 18);
    if (Exact && sizeof(T) == 4) check_case<float, 256, true>(shape, 130);
    if constexpr (!Exact) check_case<T, 64, Exact>(shape, 64), check_case<T, 128, Exact>(shape, 120);
  }
}

// Turning keeps each row's length, and turning back restores the row.
template <class T>
void check_rotary(bool interleaved) {
  constexpr int kRows = 9, kSize = 14, kChannels = 3 * kSize;
  std::vector<int> sites(4 * kRows);
  for (int& coordinate : sites) coordinate = 2 * (below(1 << 30) - (1 << 29));
  const auto x = eighths(kRows * kChannels);
  Arena ctx;
  Rotary rotary{3, 2, 2, kSize, interleaved, {2, 2, 2}, {}};
  T *y = ctx.scratch<T>(x.size()), *back = ctx.scratch<T>(x.size());
  rotary.set_base(100, false), rotate(ctx, rotary, ctx.upload<int>(sites), ctx.upload<T>(x), kRows, kChannels, y);
  rotary.set_base(100, true), rotate(ctx, rotary, ctx.upload<int>(sites), y, kRows, kChannels, back);
  const auto turned = ctx.download(y, x.size()), restored = ctx.download(back, x.size());
  const auto length = [](const auto& all) { return std::inner_product(all.begin(), all.end(), all.begin(), 0.0); };
  EXPECT(turned != x && is_near<T>(length(turned), length(x)));
  for (size_t i = 0; i < x.size(); ++i) EXPECT(is_near<T>(restored[i], x[i], 2));
}

int main() {
  check_sizes<float, true>(), check_sizes<double, true>();
#ifdef __CUDACC__
  check_sizes<float, false>(), check_sizes<__half, false>(), check_sizes<__nv_bfloat16, false>();
#endif
  for_each_type([](auto type) { check_rotary<decltype(type)>(false), check_rotary<decltype(type)>(true); });
}
