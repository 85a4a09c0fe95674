// Device memory and a clock for the programs that time kernels without Jittor.
#pragma once

#include <functional>
#include <vector>

#include "core/parallel.h"

using namespace jsparse;

struct Arena : Context {
  char* base;
  size_t used = 0;
  Arena() { check(cudaMalloc(&base, size_t(16) << 30)); }
  void* allocate(size_t bytes) override { return base + (used += round_up(bytes, 512)) - round_up(bytes, 512); }
} ctx;

template <class U>
std::vector<U> download(const U* from, int64_t n) {
  std::vector<U> values(n);
  check(cudaMemcpy(values.data(), from, n * sizeof(U), cudaMemcpyDeviceToHost));
  return values;
}

template <class U>
U* upload(const std::vector<U>& values) {
  U* to = ctx.scratch<U>(values.size());
  check(cudaMemcpy(to, values.data(), values.size() * sizeof(U), cudaMemcpyHostToDevice));
  return to;
}

// The mean time of a run, after a warm-up. Its scratch memory is reused.
float time_ms(const std::function<void()>& run) {
  cudaEvent_t start, stop;
  cudaEventCreate(&start), cudaEventCreate(&stop);
  const size_t mark = ctx.used;
  for (int i = 0; i < 12; ++i, ctx.used = mark) {
    if (i == 2) cudaEventRecord(start);
    run();
  }
  cudaEventRecord(stop);
  check(cudaEventSynchronize(stop));
  float ms;
  cudaEventElapsedTime(&ms, start, stop);
  return ms / 10;
}
