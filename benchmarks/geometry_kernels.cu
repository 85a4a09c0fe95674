// Checks and times the GPU kernels of point geometry, without Jittor, in the shapes that the library can choose.
// This is where the rules in csrc/linalg/svd.cuh and fps.cuh come from.
//
//   nvcc -O3 -std=c++17 --extended-lambda --expt-relaxed-constexpr --use_fast_math --ftz=false -arch=sm_90
//        -DJSPARSE_SM=90 -Icsrc benchmarks/geometry_kernels.cu -o geometry_kernels
//   ./geometry_kernels SWEEP.bin
//
// SWEEP.bin holds float32 [N, 4] points. A result that differs from brute force is marked WRONG, and the status is 1.
#include <cstdio>
#include <fstream>
#include <functional>
#include <random>
#include <vector>

#include "../tests/kernels/geometry_reference.h"
#include "geometry/edges.h"
#include "geometry/fps.h"
#include "geometry/knn.h"
#include "linalg/svd.h"
#include "linalg/svd_grad.h"
#include "timing.cuh"

bool failed = false;

const char* verdict(bool right) { return failed |= !right, right ? "" : " WRONG"; }

std::vector<float> gaussian(int64_t n) {
  std::mt19937 generator;
  std::normal_distribution<float> normal;
  std::vector<float> values(n);
  for (float& value : values) value = normal(generator);
  return values;
}

HostCloud<float> gaussian_items(int items, int size, int dims) {
  HostCloud<float> x{gaussian(int64_t(items) * size * dims), dims, {}};
  for (int row = 0; row < items * size; ++row) x.items.push_back(row / size);
  return x;
}

Cloud<float> on_device(const HostCloud<float>& x) {
  const int items = x.items.back() + 1;
  std::vector<int> sizes(items);
  for (int item : x.items) ++sizes[item];
  const int largest = *std::max_element(sizes.begin(), sizes.end());
  ctx.used = 0;
  return {upload(x.points), x.rows(), x.dims, items > 1 ? upload(x.items) : nullptr, items, largest};
}

void time_knn(const char* name, const HostCloud<float>& x, int k, float radius = INFINITY) {
  const Cloud<float> cloud = on_device(x);
  const int64_t n = x.rows();
  int *table = ctx.scratch<int>(n * k), *firsts = ctx.scratch<int>(n + 2), *edges = ctx.scratch<int>(2 * n * k);
  const float total = time_ms([&] { knn(ctx, cloud, cloud, {table, k, radius, false, false}); });
  const float index = x.dims > 3 ? 0 : time_ms([&] { build_box_tree(ctx, cloud); });
  const float listing = time_ms([&] {
    count_edges(ctx, table, n, k, firsts, firsts + n);
    list_edges(ctx, table, n, k, firsts, edges, edges + n * k);
  });
  bool right = true;
  for (int64_t q = 0; q < n; q += 1 + n / 20)
    right &= download(table + q * k, k) == nearest_rows(x, x, q, k, radius, -1);
  std::printf("knn %s, k %d, radius %g: %.3f ms, of which the index %.3f; edges %.3f more%s\n", name, k, radius, total,
              index, listing, verdict(right));
}

// Items have equal sizes. The first `checked` samples of the first are compared.
void time_fps(const char* name, const HostCloud<float>& x, int count, int checked) {
  const Cloud<float> cloud = on_device(x);
  std::vector<int> firsts, offsets{0};
  for (int item = 0; item < cloud.item_count; ++item)
    firsts.push_back(item * (x.rows() / cloud.item_count)), offsets.push_back((item + 1) * count);
  const int *starts = upload(firsts), *ends = upload(offsets);
  const auto wanted = farthest_rows(x, 0, 0, checked);
  std::printf("fps %s, %d samples, ms by threads (0 is the library's choice):", name, count);
  for (int threads : {0, 32, 128, 256, 512, 1024}) {
    if (threads && threads * 4096 < x.rows() / cloud.item_count) continue;
    int* samples = ctx.scratch<int>(offsets.back());
    fill_bytes(ctx, samples, 0xff, offsets.back());
    const float ms = time_ms([&] { sample_items(ctx, start_sampling(ctx, cloud, starts, ends, samples), threads); });
    std::printf("  %d: %.3f%s", threads, ms, verdict(download(samples, checked) == wanted));
  }
  std::printf("\n");
}

template <class T>
void time_svd(int count, int m, int n, std::vector<CrewShape> in_warps = {}, std::vector<CrewShape> in_blocks = {}) {
  ctx.used = 0;
  const int64_t k = lesser(m, n);
  const std::vector<float> noise = gaussian(int64_t(count) * m * n);
  const std::vector<T> values(noise.begin(), noise.end());
  const T* a = upload(values);
  const Factors<T> f{
      ctx.scratch<T>(count * m * k), ctx.scratch<T>(count * k), ctx.scratch<T>(count * n * k), count, m, n};
  const auto report = [&](const std::string& name, const std::function<void()>& run) {
    fill_bytes(ctx, f.s, 0xff, count * k);
    const float ms = time_ms(run);
    double error = 0;
    for (int64_t b = count - 1; b >= 0; b -= 1 + count / 40)
      error = greater(error, svd_error(&values[b * m * n], download(f.u + b * m * k, m * k).data(),
                                       download(f.s + b * k, k).data(), download(f.v + b * n * k, n * k).data(), m, n));
    std::printf("  %s: %.3f ms, %.1f eps%s;", name.c_str(), ms, error, verdict(error < 6 + 2 * sqrt(greater(m, n))));
  };
  const auto name = [](CrewShape shape) { return std::to_string(shape.groups) + "x" + std::to_string(shape.lanes); };
  std::printf("svd float%d [%d, %d, %d]", int(8 * sizeof(T)), count, m, n);
  report("library", [&] { svd(ctx, a, f); });
  for (CrewShape shape : in_warps) report("warp " + name(shape), [&] { svd_in_warps(ctx, a, f, shape); });
  for (CrewShape shape : in_blocks) report("block " + name(shape), [&] { svd_in_blocks(ctx, a, f, shape); });
  T* da = ctx.scratch<T>(values.size());
  std::printf("  gradient: %.3f ms\n", time_ms([&] { svd_grad<T>(ctx, f, f.u, f.s, f.v, da); }));
}

int main(int argc, char** argv) {
  std::ifstream file(argc == 2 ? argv[1] : "", std::ios::binary);
  HostCloud<float> sweep{{}, 3, {}};
  for (float point[4]; file.read(reinterpret_cast<char*>(point), sizeof(point)); sweep.items.push_back(0))
    sweep.points.insert(sweep.points.end(), point, point + 3);
  if (sweep.rows() < 4096) return std::fprintf(stderr, "usage: %s SWEEP.bin, of 4096 points or more\n", argv[0]), 2;
  std::setvbuf(stdout, nullptr, _IOLBF, 0);

  // Ten copies, each turned a little further about z, are ten times as dense.
  HostCloud<float> dense{{}, 3, std::vector<int>(10 * sweep.rows())}, stray = sweep;
  for (int i = 0; i < dense.rows(); ++i) {
    const float *p = sweep.at(i % sweep.rows()), angle = 0.1f * (i / sweep.rows());
    dense.points.insert(dense.points.end(),
                        {p[0] * cosf(angle) - p[1] * sinf(angle), p[0] * sinf(angle) + p[1] * cosf(angle), p[2]});
  }
  std::fill_n(stray.points.begin(), 3 * (sweep.rows() / 4), 1e9f);

  for (int k : {16, 1, 32, 64, 300}) time_knn("sweep", sweep, k);
  time_knn("sweep", sweep, 32, 0.2f);
  time_knn("sweep x 10", dense, 16);
  time_knn("sweep with a quarter at one far point", stray, 16);
  time_knn("32 x 1024 x 3", gaussian_items(32, 1024, 3), 20);
  for (int k : {20, 40}) time_knn("32 x 1024 x 64", gaussian_items(32, 1024, 64), k);

  time_fps("sweep", sweep, 4096, 1024);
  time_fps("sweep x 10", dense, 4096, 32);
  time_fps("32 x 1024", gaussian_items(32, 1024, 3), 512, 512);
  time_fps("8 x 16384", gaussian_items(8, 16384, 3), 4096, 256);

  time_svd<float>(1000000, 3, 3);
  time_svd<double>(1000000, 3, 3);
  time_svd<float>(1000000, 2, 2);
  time_svd<float>(20000, 9, 9, {{2, 1}, {4, 1}, {4, 2}, {4, 4}});
  time_svd<float>(20000, 16, 16, {{8, 1}, {8, 2}, {8, 4}});
  time_svd<float>(10000, 32, 32, {{16, 1}, {16, 2}, {8, 4}}, {{16, 4}});
  time_svd<double>(2000, 32, 32, {{16, 1}, {16, 2}}, {{16, 4}});
  time_svd<float>(8, 2000, 9);
  time_svd<float>(8, 128, 128, {}, {{64, 4}, {16, 32}});
  return failed;
}
