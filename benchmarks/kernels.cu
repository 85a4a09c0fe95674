// Checks and times the GPU convolution kernels in every shape that the library can choose, without Jittor.
// This is where the rules in csrc/conv/choose_conv.cuh and weight_grad.cuh come from.
//
//   nvcc -O3 -std=c++17 --extended-lambda -gencode=arch=compute_90a,code=sm_90a -DJSPARSE_SM=90 \
//        -DFEATURE=__half -Icsrc benchmarks/kernels.cu -o kernels
//   ./kernels INDICES LEVEL CIN:COUT...
//
// INDICES holds int32 [N, 4] sites; LEVEL halves their resolution that many times. Times are in microseconds, and
// a result that differs from the plain reference kernel is marked WRONG.
#include <cstdio>
#include <fstream>
#include <functional>
#include <vector>

#include "conv/conv.cuh"
#include "conv/make_tiles.cuh"
#include "conv/weight_grad.cuh"
#include "sites/downsample.h"
#include "sites/neighbours.h"
#include "sites/survey.h"
#include "timing.cuh"

using T = FEATURE;
using M = Mma<T, false>;

float time_us(const std::function<void()>& run) { return 1000 * time_ms(run); }

template <class U>
U* random_values(int64_t n, uint64_t seed) {
  U* values = ctx.scratch<U>(n);
  for_each(
      ctx, n, JS_LAMBDA(int64_t i) { values[i] = U(float(int(scramble(i + (seed << 40)) % 2001) - 1000) / 1000); });
  return values;
}

// The relative error on every `stride`-th element.
template <class U>
void report(const char* name, float us, const U* result, const std::vector<float>& wanted, int64_t stride) {
  float* picked = ctx.scratch<float>(wanted.size());
  for_each(ctx, wanted.size(), JS_LAMBDA(int64_t i) { picked[i] = float(result[i * stride]); });
  const auto got = download(picked, wanted.size());
  double error = 0, size = 0;
  for (size_t i = 0; i < got.size(); ++i) error += pow(got[i] - wanted[i], 2), size += pow(wanted[i], 2);
  printf(" %s=%.0f%s", name, us, sqrt(error / size) < 5e-3 ? "" : "(WRONG)");
}

struct Scene {
  int *sites, *table;
  int64_t n;
  Tiles tiles;
  PairLists lists{nullptr, nullptr, 27, 0};
};

Scene build_scene(const char* path, int level) {
  std::ifstream file(path, std::ios::binary | std::ios::ate);
  std::vector<int> host(file.tellg() / 4), offsets;
  file.seekg(0).read(reinterpret_cast<char*>(host.data()), host.size() * 4);
  Scene scene{upload(host), nullptr, int64_t(host.size() / 4)};
  int64_t& n = scene.n;
  const int step = 1 << level;
  float down = 0;
  if (level) {
    const Packing<4> packing{{0, 0, 0, 0}, {1, step, step, step}, {2, 12 - level, 12 - level, 10 - level}};
    uint64_t* keys = ctx.scratch<uint64_t>(n);
    int* count = ctx.scratch<int>(1);
    down = time_us([&] {
      downsample<4>(ctx, scene.sites, n, packing, {3, 4095, 4095, 1023}, false, {{}, {}, {}, {1, 1, 1}}, keys, count);
    });
    n = download(count, 1)[0];
    unpack_sites(ctx, keys, n, packing, scene.sites);
  }
  for (int tap = 0; tap < 27; ++tap)
    for (int digit : {tap % 3, tap / 3 % 3, tap / 9}) offsets.push_back((digit - 1) * step);
  const Lookup<4> lookup(scene.sites, n, ctx.scratch<int>(4 * n), 4 * n);
  const int64_t tiles = ceil_div(n, kTileRows);
  int *offset_data = upload(offsets), *groups = upload(tap_groups(std::vector{3, 3, 3}, 3)),
      *summary = ctx.scratch<int>(16);
  int *targets = ctx.scratch<int>(tiles * 128), *steps = ctx.scratch<int>(tiles * 28),
      *sources = ctx.scratch<int>(tiles * 128 * 27);
  int *pairs = ctx.scratch<int>(54 * n), *counts = ctx.scratch<int>(27);
  scene.table = ctx.scratch<int>(27 * n);
  printf("%s level %d, %ld rows: downsample=%.0f", path, level, n, down);
  printf(" survey=%.0f", time_us([&] { survey(ctx, lookup, n, {1, 1, 1}, summary); }));
  printf(" table=%.0f", time_us([&] { neighbours(ctx, lookup, scene.sites, n, offset_data, 27, true, scene.table); }));
  printf(" tiles=%.0f", time_us([&] { make_tiles(ctx, scene.table, 27, n, groups, targets, steps, sources); }));
  printf(" pairs=%.0f", time_us([&] { list_pairs(ctx, scene.table, 27, n, pairs, counts); }));
  int total = 0;
  for (int count : download(counts, 27)) total += count;
  printf(" (%d pairs)\n", total);
  scene.tiles = {targets, steps, sources, 27, n};
  scene.lists = {pairs, counts, 27, n};
  return scene;
}

void time_forward(const Scene& scene, int inputs, int outputs, const T* x, const float* w) {
  const int64_t n = scene.n, stride = 101, samples = n * outputs / stride;
  const int* table = scene.table;
  float* reference = ctx.scratch<float>(samples);
  for_each(
      ctx, samples, JS_LAMBDA(int64_t i) {
        float sum = 0;
        for (int tap = 0; tap < 27; ++tap) {
          const int64_t source = table[tap * n + i * stride / outputs];
          for (int c = 0; source >= 0 && c < inputs; ++c)
            sum += float(x[source * inputs + c]) * w[(int64_t(tap) * inputs + c) * outputs + i * stride % outputs];
        }
        reference[i] = sum;
      });
  const auto wanted = download(reference, samples);
  const Weights weights{{const_cast<float*>(w)}, 27, inputs, outputs};
  T* y = ctx.scratch<T>(n * outputs);
  const auto measure = [&](const char* name, const std::function<void()>& run) {
    fill_bytes(ctx, y, 0xff, n * outputs);
    report(name, time_us(run), y, wanted, stride);
  };
  const auto shape = [&](const char* name, auto kernel) {
    constexpr int kWidth = decltype(kernel)::kWidth;
    if (kWidth >= 2 * outputs || kWidth * 4 < outputs) return;
    measure(name,
            [&] { run_conv<decltype(kernel)>(ctx, make_conv_job<M, T>(ctx, scene.tiles, {x, n}, weights, {}, y)); });
  };
  measure("forward", [&] { conv<false, false, T>(ctx, scene.tiles, {x, n}, weights, {}, y); });
  shape("d32", DirectConv<M, 32>{});
  shape("d64", DirectConv<M, 64>{});
  if (packed_layout<T>(weights).groups == 1)
    shape("d32a2", DirectConv<M, 32, 2>{}), shape("d32a3", DirectConv<M, 32, 3>{});
#if JSPARSE_SM >= 90
  shape("h32", HopperConv<T, 32, 3, 3, 4>{});
  shape("h64", HopperConv<T, 64, 4, 2, 4>{});
  shape("h64r3", HopperConv<T, 64, 3, 3, 2>{});
  shape("h96", HopperConv<T, 96, 4, 2, 4>{});
  shape("h96p2", HopperConv<T, 96, 4, 2, 2>{});
  shape("h128", HopperConv<T, 128, 3, 2, 2>{});
  shape("h128r1", HopperConv<T, 128, 6, 1, 8>{});
  shape("h192", HopperConv<T, 192, 5, 1, 4>{});
  shape("h256", HopperConv<T, 256, 4, 1, 4>{});
#elif JSPARSE_SM >= 80
  shape("s32", StagedConv<M, 32, 1, 1, 4, 4>{});
  shape("s64", StagedConv<M, 64, 1, 2, 2, 4>{});
  shape("s96", StagedConv<M, 96, 1, 1, 3, 3>{});
  shape("s128", StagedConv<M, 128, 2, 2, 3, 2>{});
#endif
}

void time_weight_grad(const Scene& scene, int inputs, int outputs, const T* x, const T* dy) {
  const int64_t n = scene.n, stride = 27 * inputs * outputs / 256 | 1, samples = 27 * inputs * outputs / stride;
  const int* table = scene.table;
  float *reference = ctx.scratch<float>(samples), *dw = ctx.scratch<float>(27 * inputs * outputs);
  fill_bytes(ctx, reference, 0, samples);
  for_each(
      ctx, samples, 1024, JS_LAMBDA(int i, int64_t lane) {
        const int64_t at = i * stride, tap = at / outputs / inputs;
        float sum = 0;
        for (int64_t row = lane; row < n; row += 1024) {
          const int64_t source = table[tap * n + row];
          if (source >= 0)
            sum += float(x[source * inputs + at / outputs % inputs]) * float(dy[row * outputs + at % outputs]);
        }
        atomicAdd(reference + i, sum);
      });
  const auto wanted = download(reference, samples);
  const Weights grad{{dw}, 27, inputs, outputs};
  const auto measure = [&](const char* name, const std::function<void()>& run) {
    fill_bytes(ctx, dw, 0xff, 27 * inputs * outputs);
    report(name, time_us(run), dw, wanted, stride);
  };
  const auto shape = [&](const char* name, auto kernel) {
    using Kernel = decltype(kernel);
    if (Kernel::kOutputs >= 2 * outputs || Kernel::kOutputs * 3 < outputs || Kernel::kInputs > 2 * inputs) return;
    measure(name, [&] { run_weight_grad<Kernel>(ctx, make_weight_grad_job(ctx, scene.lists, x, n, dy, grad), grad); });
  };
  measure("| grad", [&] { weight_grad<false>(ctx, scene.lists, x, n, dy, grad); });
  shape("d11", DirectWeightGrad<M, 1, 1, 16>{});
  shape("d22", DirectWeightGrad<M, 2, 2, 8>{});
#if JSPARSE_SM >= 90
  [&](auto* type) {
    using U = std::remove_pointer_t<decltype(type)>;
    if constexpr (sizeof(U) == 2) {
      shape("h64x64", HopperWeightGrad<U, 64, 64, 3>{});
      shape("h64x128", HopperWeightGrad<U, 64, 128, 2>{});
      shape("h128x96r1", HopperWeightGrad<U, 128, 96, 1>{});
      shape("h128x128", HopperWeightGrad<U, 128, 128, 1>{});
    } else {
      shape("h64x64", Tf32WeightGrad<64, 64, sizeof(U) - 1>{});
      shape("h128x96", Tf32WeightGrad<128, 96, sizeof(U) / 4>{});
      shape("h192x128", Tf32WeightGrad<192, 128, sizeof(U) / 4>{});
    }
  }(static_cast<T*>(nullptr));
#elif JSPARSE_SM >= 80
  shape("s64x64", StagedWeightGrad<M, 64, 64, 2, 2, 128, 3, 4>{});
  shape("s128x96", StagedWeightGrad<M, 128, 96, 4, 1, 64, 3, 3>{});
  shape("s128x128", StagedWeightGrad<M, 128, 128, 2, 2, 64, 3, 2>{});
#endif
}

int main(int argc, char** argv) {
  const Scene scene = build_scene(argv[1], atoi(argv[2]));
  for (int arg = 3, inputs, outputs; arg < argc && sscanf(argv[arg], "%d:%d", &inputs, &outputs) == 2; ++arg) {
    const size_t mark = ctx.used;
    const T* x = random_values<T>(scene.n * inputs, 1);
    printf(" %s", argv[arg]);
    time_forward(scene, inputs, outputs, x, random_values<float>(27 * inputs * outputs, 2));
    time_weight_grad(scene, inputs, outputs, x, random_values<T>(scene.n * outputs, 3));
    printf("\n");
    fflush(stdout);
    ctx.used = mark;
  }
}
