// Checks and times each pass of attention on tensor cores in several shapes, without Jittor. This is where the rules
// in csrc/attention/attention.cuh come from.
//
//   nvcc -O3 -std=c++17 --extended-lambda --expt-relaxed-constexpr --use_fast_math -Icsrc -DJSPARSE_SM=90 \
//        -gencode=arch=compute_90a,code=sm_90a -DFEATURE=__half benchmarks/attention_kernels.cu -o attention
//
// The rows are shuffled, and attend in patches. A shape is warps, fragments, rows of a block, stages, resident blocks
// and `wgmma`. Times are in microseconds, and a result that differs from the plain kernel's is marked WRONG.
#include <algorithm>
#include <cstdio>
#include <numeric>
#include <random>

#include "attention/attention.cuh"
#include "core/total.h"
#include "sites/site.h"
#include "timing.cuh"

using T = FEATURE;
using M = Mma<T, false>;

constexpr int kRows = 92160, kPatch = 1024;

T* random_values(int64_t n, uint64_t seed) {
  T* values = ctx.scratch<T>(n);
  for_each(ctx, n, JS_LAMBDA(int64_t i) { values[i] = T(float(int(scramble(i + (seed << 40)) % 2001) - 1000) / 500); });
  return values;
}

Attention<T> with_own_results(Attention<T> job) {
  for (Heads<T>* result : {&job.y, &job.dq, &job.dk, &job.dv})
    *result = {ctx.scratch<T>(int64_t(kRows) * job.heads * job.size), job.heads * job.size, job.size};
  return job.log_sum_exp = ctx.scratch<float>(kRows * job.heads), job;
}

bool agrees(const T* got, const T* wanted, int64_t n) {
  const double* error = total(ctx, n, JS_LAMBDA(int64_t i) { return pow(double(got[i]) - double(wanted[i]), 2); });
  const double* size = total(ctx, n, JS_LAMBDA(int64_t i) { return pow(double(wanted[i]), 2); });
  return sqrt(download(error, 1)[0] / download(size, 1)[0]) < 1e-2;
}

template <int Size>
class Case {
 public:
  Case(int heads, int size) {
    std::vector<int> order(kRows);
    std::iota(order.begin(), order.end(), 0), std::shuffle(order.begin(), order.end(), std::mt19937());
    const int channels = heads * size;
    const Side side{kRows, upload(order), upload(std::vector{0, kRows}), 0};
    const T* qkv = random_values(int64_t(kRows) * 3 * channels, 1);
    Attention<T> given{side, side, 1, kPatch, heads, size, 1 / sqrtf(size)};
    given.q = {qkv, 3 * channels, size}, given.k = {qkv + channels, 3 * channels, size};
    given.v = {qkv + 2 * channels, 3 * channels, size};
    given.dy = {random_values(int64_t(kRows) * channels, 2), channels, size};
    wanted_ = with_own_results(given), given = with_own_results(given);
    PlainAttention<T, Size>::forward(ctx, wanted_), PlainAttention<T, Size>::backward(ctx, wanted_);
    printf("%d heads of %d: forward=%.0f", heads, size, 1000 * time_ms([&] { attend<Size, false>(ctx, given); }));
    printf(" backward=%.0f", 1000 * time_ms([&] { attention_grad<Size, false>(ctx, given); }));
    job_ = make_attention_job<M>(ctx, given, true);
    for (Pass pass : {Pass::kForward, Pass::kQueries, Pass::kKeysAndValues})
      printf("%s", is_right(pass) ? "" : "(WRONG)");
    run_pass<M, Size, Pass::kQueries>(ctx, job_);  // for the statistics
  }

  ~Case() { printf("\n"), fflush(stdout), ctx.used = 0; }

  template <Pass P, int Warps, int Fragments, int Others, int Stages, int Resident, bool Warpgroups = false>
  void time() {
    if constexpr (!Warpgroups || (JSPARSE_SM >= 90 && sizeof(T) == 2)) {
      const char* names[] = {"y", "dq", "dk", "dv", "dk,dv"};
      using Kernel = TensorAttention<M, Size, P, Warps, Fragments, Others, Stages, Resident, Warpgroups>;
      for (const auto& [got, wanted] : results_of(P)) fill_bytes(ctx, got, 0xff, values());
      const float ms = time_ms([&] { Kernel::run(ctx, job_); });
      printf("\n  %s %d,%d,%d,%d,%d,%d=%.0f%s", names[int(P)], Warps, Fragments, Others, Stages, Resident, Warpgroups,
             1000 * ms, is_right(P) ? "" : "(WRONG)");
    }
  }

 private:
  int64_t values() const { return int64_t(kRows) * job_.heads * job_.size; }

  std::vector<std::pair<T*, T*>> results_of(Pass pass) const {
    if (pass == Pass::kForward) return {{job_.y.data, wanted_.y.data}};
    if (pass == Pass::kQueries) return {{job_.dq.data, wanted_.dq.data}};
    const std::pair keys{job_.dk.data, wanted_.dk.data}, values{job_.dv.data, wanted_.dv.data};
    return pass == Pass::kKeysAndValues ? std::vector{keys, values} : std::vector{pass == Pass::kKeys ? keys : values};
  }

  bool is_right(Pass pass) const {
    bool right = true;
    for (const auto& [got, wanted] : results_of(pass)) right = right && agrees(got, wanted, values());
    return right;
  }

  Attention<T> wanted_;
  TensorAttentionJob<T> job_;
};

template <Pass P, int Size>
void time_shapes(Case<Size>& each) {
  constexpr int kBytes = Size * sizeof(T), kLight = P == Pass::kForward || P == Pass::kValues;
  if constexpr (kBytes <= 64) {
    each.template time<P, 4, 2, 32, 3, 3>(), each.template time<P, 4, 2, 32, 3, 4>();
    each.template time<P, 4, 2, 64, 3, 2 + kLight>(), each.template time<P, 8, 1, 64, 3, 2>();
    if constexpr (kLight) each.template time<P, 4, 2, 64, 3, 4>(), each.template time<P, 8, 1, 128, 2, 2>();
  } else if constexpr (kBytes == 128) {
    each.template time<P, 4, 1, 64, 3, 2>(), each.template time<P, 4, 2, kLight ? 64 : 32, 3, 2>();
    each.template time<P, 8, 1, 32, 3, 1 + (P != Pass::kKeysAndValues)>();
  } else {
    each.template time<P, 8, 1, 32, 2, 1>(), each.template time<P, 4, 1, 32, 2, 2>();
  }
  if constexpr (Size >= 64) {
    each.template time<P, 8, 1, 64, 3, 1, true>(), each.template time<P, 4, 1, 64, 3, 2, true>();
    if constexpr (kLight)
      each.template time<P, 8, 1, 128, 2, 1, true>(), each.template time<P, 12, 1, 64, 3, 1, true>();
  }
  if constexpr (Size == 64) {
    each.template time<P, 4, 1, kLight || P == Pass::kQueries ? 64 : 32, 3, 3, true>();
    if constexpr (P != Pass::kKeysAndValues) each.template time<P, 8, 1, kLight ? 64 : 32, 3, 2, true>();
    if constexpr (kLight) each.template time<P, 4, 2, 64, 3, 2, true>(), each.template time<P, 4, 1, 128, 2, 3, true>();
  }
}

template <int Size>
void time_case(int heads, int size) {
  Case<Size> each(heads, size);
  time_shapes<Pass::kForward>(each), time_shapes<Pass::kQueries>(each);
  if constexpr (Size < 128)
    time_shapes<Pass::kKeysAndValues>(each);
  else
    time_shapes<Pass::kKeys>(each), time_shapes<Pass::kValues>(each);
}

int main() { time_case<16>(4, 16), time_case<64>(12, 64), time_case<32>(14, 18), time_case<128>(2, 128); }
