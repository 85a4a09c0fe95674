// The kernels on sites, against ordered maps.
#include <array>
#include <map>
#include <set>

#include "core/items.h"
#include "harness.h"
#include "sites/downsample.h"
#include "sites/hash.h"
#include "sites/neighbours.h"
#include "sites/quantize.h"
#include "sites/survey.h"

using Key = std::array<int, 4>;

constexpr int kItems = 3, kReach = 16;  // coordinates are in [-kReach, kReach)
const Packing<4> kCells{{0, -kReach, -kReach, -kReach}, {1, 1, 1, 1}, {2, 5, 5, 5}};

std::vector<Key> download_sites(const int* sites, int64_t n) {
  const auto flat = Arena::download<int>(sites, 4 * n);
  std::vector<Key> keys(n);
  for (int64_t i = 0; i < 4 * n; ++i) keys[i / 4][i % 4] = flat[i];
  return keys;
}

void check_neighbours(Arena& ctx, const int* sites, const std::vector<Key>& keys, bool mirrored) {
  const int n = keys.size();
  const Lookup<4> lookup(sites, n, ctx.scratch<int>(4 * n), 4 * n);
  int *report = ctx.scratch<int>(11), *table = ctx.scratch<int>(3 * n), *inverse = ctx.scratch<int>(3 * n);
  mirrored ? survey(ctx, lookup, n, {1, 1, 1}, report) : build_lookup(ctx, lookup, n);
  if (mirrored) EXPECT(ctx.download<int>(report + 8, 3) == std::vector<int>(3, 0));
  neighbours(ctx, lookup, sites, n, ctx.upload<int>(std::vector{0, -1, 0, 0, 0, 0, 0, 1, 0}), 3, mirrored, table);
  invert(ctx, table, 3, n, inverse, n);
  const auto got = ctx.download<int>(table, 3 * n), inverted = ctx.download<int>(inverse, 3 * n);
  for (int i = 0; i < 3 * n; ++i) {
    Key wanted = keys[i % n];
    wanted[2] += i / n - 1;
    const auto found = std::lower_bound(keys.begin(), keys.end(), wanted);
    EXPECT(got[i] == (found != keys.end() && *found == wanted ? found - keys.begin() : -1));
    EXPECT(inverted[(2 - i / n) * n + i % n] == got[i]);
  }
}

// Kernel 3 and stride 2 along x. With few `bits` on each axis it takes a bitmap, and otherwise it sorts.
void check_downsample(Arena& ctx, const int* sites, const std::vector<Key>& keys, bool reach, int bits) {
  const Packing<4> packing{kCells.low, {1, 2, 1, 1}, {2, bits, bits, bits}};
  uint64_t* found = ctx.scratch<uint64_t>(keys.size() * (1 + reach));
  int* count = ctx.scratch<int>(1);
  downsample<4>(ctx, sites, keys.size(), packing, {kItems, kReach, kReach, kReach}, reach,
                {{-1, 0, 0}, {1, 1, 1}, {3, 1, 1}, {2, 1, 1}}, found, count);
  const int n = ctx.download<int>(count, 1)[0];
  int* coarse = ctx.scratch<int>(4 * n);
  unpack_sites(ctx, found, n, packing, coarse);
  std::set<Key> wanted;
  for (const Key& key : keys)
    for (int up = 0; up <= reach; ++up) wanted.insert({key[0], (key[1] + up) & ~1, key[2], key[3]});
  EXPECT(download_sites(coarse, n) == std::vector<Key>(wanted.begin(), wanted.end()));
}

void check_hashes(Arena& ctx, const int* sites, int points, const int* unique, int voxels, const int* inverse) {
  int64_t *queries = ctx.scratch<int64_t>(points), *references = ctx.scratch<int64_t>(voxels);
  int* rows = ctx.scratch<int>(points);
  sphash(ctx, sites, points, ctx.upload<int>(std::vector{0, 0, 0}), 1, queries);
  sphash(ctx, unique, voxels, nullptr, 1, references);
  spquery(ctx, queries, points, references, voxels, rows);
  EXPECT(ctx.download(rows, points) == ctx.download(inverse, points));
}

void check_items(Arena& ctx, const int* sites, const std::vector<Key>& keys) {
  int *order = ctx.scratch<int>(keys.size()), *starts = ctx.scratch<int>(kItems + 1);
  group_items(ctx, {sites, 4, kItems}, keys.size(), order, starts);
  const auto rows = ctx.download<int>(order, keys.size()), first = ctx.download<int>(starts, kItems + 1);
  EXPECT(first[0] == 0 && first[kItems] == int(keys.size()));
  for (int item = 0; item < kItems; ++item)
    for (int i = first[item]; i < first[item + 1]; ++i)
      EXPECT(keys[rows[i]][0] == item && (i == first[item] || rows[i - 1] < rows[i]));
}

template <class T>
void check_points(int points) {
  Arena ctx;
  std::vector<double> positions;
  std::map<Key, int> wanted;
  for (int point = 0; point < points; ++point) {
    Key key{below(kItems)};
    positions.push_back(key[0]);
    for (int c = 1; c < 4; ++c) positions.push_back(2 * (key[c] = below(2 * kReach) - kReach) + below(2));
    ++wanted[key];
  }
  int *sites = ctx.scratch<int>(4 * points), *order = ctx.scratch<int>(points), *starts = ctx.scratch<int>(points + 1);
  int *inverse = ctx.scratch<int>(points), *count = ctx.scratch<int>(1);
  to_sites<4>(ctx, ctx.upload<T>(positions), points, 4, {2, 2, 2}, sites);
  group_points(ctx, sites, points, kCells, order, starts, inverse, count);
  const int n = ctx.download<int>(count, 1)[0];
  EXPECT(n == int(wanted.size()));

  int *unique = ctx.scratch<int>(4 * n), *counts = ctx.scratch<int>(n), *tally = ctx.scratch<int>(n);
  float* sums = ctx.scratch<float>(n);
  describe_voxels(ctx, sites, 4, order, starts, n, 4, unique, ctx.scratch<int>(n), counts);
  merge_points(ctx, ctx.upload<float>(std::vector(points, 1)), 1, order, starts, n, false, sums);
  spcount(ctx, inverse, points, tally, n);
  const auto keys = download_sites(unique, n);
  const auto sizes = ctx.download(counts, n);
  EXPECT(std::is_sorted(keys.begin(), keys.end()) && sizes == ctx.download(sums, n) && sizes == ctx.download(tally, n));
  for (int voxel = 0; voxel < n; ++voxel) EXPECT(wanted[keys[voxel]] == sizes[voxel]);

  for (bool option : {false, true})
    check_neighbours(ctx, unique, keys, option), check_downsample(ctx, unique, keys, option, 5),
        check_downsample(ctx, unique, keys, option, 12);
  check_hashes(ctx, sites, points, unique, n, inverse);
  check_items(ctx, sites, download_sites(sites, points));
}

// Most keys share their digits with many others, as those of sites and tiles do.
template <class Number>
void check_sort(int n, int bits) {
  std::vector<Number> keys(n);
  for (Number& key : keys) key = scramble(below(3) ? below(50) : below(n)) >> (64 - bits);
  std::vector<int> wanted(n);
  std::iota(wanted.begin(), wanted.end(), 0);
  std::stable_sort(wanted.begin(), wanted.end(), [&](int i, int j) { return keys[i] < keys[j]; });
  Arena ctx;
  int* order = ctx.scratch<int>(n);
  const Number* sorted = sort(ctx, ctx.upload<Number>(keys), n, bits, order);
  std::sort(keys.begin(), keys.end());
  EXPECT(Arena::download<Number>(sorted, n) == keys && Arena::download<int>(order, n) == wanted);
}

int main() {
  for (int n : {1, 2049, 17 * 2048 + 1}) check_sort<uint32_t>(n, 8), check_sort<uint64_t>(n, 41);
  check_sort<uint32_t>(600000, 10);  // more keys than a large GPU's threads hold at once
  for_each_type([](auto type) { check_points<decltype(type)>(777); });
  for (int points : {1, 40000}) check_points<int>(points);
}
