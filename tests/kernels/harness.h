// The programs in this folder run the kernels without Jittor, whose memory pool would hide a stray access from the
// sanitizers. Each compiles for either device, and every array is an allocation of exactly its size.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <random>
#include <vector>

#include "core/numbers.h"
#include "core/parallel.h"

#define EXPECT(condition) \
  if (!(condition)) std::printf("%s:%d: %s is false\n", __FILE__, __LINE__, #condition), std::exit(1)

using namespace jsparse;

inline std::mt19937 generator;

inline int below(int64_t limit) { return generator() % limit; }

// Multiples of 1/8 from -1 to 1. Every feature type holds them exactly, and float32 their sums of products.
inline std::vector<double> eighths(int64_t n) {
  std::vector<double> values(n);
  for (double& value : values) value = (below(17) - 8) / 8.0;
  return values;
}

// Whether `got` is `wanted` but for a few roundings to T, of values as large as `wanted` or `scale`.
template <class T>
bool is_near(double got, double wanted, double scale = 1) {
  const double rounding = sizeof(T) == 8 ? 1e-12 : sizeof(T) == 4 ? 2e-5 : 1e-2;
  return std::abs(got - wanted) <= rounding * greater(scale, std::abs(wanted));
}

class Arena final : public Context {
 public:
  ~Arena() {
    for (void* block : blocks_)
#ifdef __CUDACC__
      cudaFree(block);
#else
      std::free(block);
#endif
  }

  template <class T, class From>
  T* upload(const std::vector<From>& values) {
    const std::vector<T> converted(values.begin(), values.end());
    T* array = scratch<T>(values.size());
    copy(array, converted.data(), values.size() * sizeof(T));
    return array;
  }

  template <class To = double, class T>
  static std::vector<To> download(const T* array, int64_t n) {
    std::vector<T> values(n);
    copy(values.data(), array, n * sizeof(T));
    return {values.begin(), values.end()};
  }

  // Parameters are float32, unless the features are float64.
  template <class T>
  Param param(const std::vector<double>& values) {
    return {upload<Wide<T>>(values), sizeof(T) == 8 ? Dtype::kFloat64 : Dtype::kFloat32};
  }

  template <class T>
  static std::vector<double> download(Param param, int64_t n) {
    return download(static_cast<const Wide<T>*>(param.data), n);
  }

 private:
  static void copy(void* to, const void* from, size_t bytes) {
#ifdef __CUDACC__
    check(cudaMemcpy(to, from, bytes, cudaMemcpyDefault));
#else
    if (bytes) std::memcpy(to, from, bytes);
#endif
  }

  void* allocate(size_t bytes) override {
    void*& block = blocks_.emplace_back();
#ifdef __CUDACC__
    check(cudaMalloc(&block, bytes));
#else
    EXPECT(!posix_memalign(&block, 32, bytes));
#endif
    return block;
  }

  std::vector<void*> blocks_;
};

// f(T{}) for each feature type of the device.
template <class F>
void for_each_type(F f) {
  f(float{}), f(double{});
#ifdef __CUDACC__
  f(__half{}), f(__nv_bfloat16{});
#endif
}
