// Functions of each value that eager code leaves to Jittor, and that a Program needs forms of.
#include "core/elementwise.h"
#include "registry/definition.h"

namespace jsparse {

struct Floor {
  template <class A>
  JS_INLINE A operator()(A x, A) const {
    return std::floor(x);
  }
};

struct FloorOp : Definition {
  static constexpr const char* kName = "floor";
  Tensor x = input("x", floats());
  Output y = output("y");

  Unit infer() { return y.make_like(x), x.dtype(); }

  template <class T>
  void run(Context& ctx) {
    map_elements(ctx, x.numel(), y.data<T>(), Floor{}, x.data<T>());
  }
};

struct Divide {
  template <class A>
  JS_INLINE A operator()(A x, A divisor) const {
    return x / divisor;
  }
};

struct DivideOp : Definition {
  static constexpr const char* kName = "divide";
  Tensor x = input("x", floats()), divisor = input("divisor", x.dtype());
  Output y = output("y");

  Unit infer() { return expect_like("divisor", divisor, x), y.make_like(x), x.dtype(); }

  template <class T>
  void run(Context& ctx) {
    map_elements(ctx, x.numel(), y.data<T>(), Divide{}, x.data<T>(), divisor.data<T>());
  }
};

// A cast from any type, such as a mask or coordinates.
struct ToFloatsOp : Definition {
  static constexpr const char* kName = "to_floats";
  Tensor x = input("x", kAnyDtype);
  Dtype to = dtype("dtype", kWideFloats);
  Output y = output("y");

  Unit infer() { return y.make_like(x, to), to; }

  template <class T>
  void run(Context& ctx) {
    const AnyNumbers numbers{x.data(), x.dtype()};
    T* result = y.data<T>();
    for_each(ctx, x.numel(), JS_LAMBDA(int64_t i) { result[i] = T(double(numbers[i])); });
  }
};

// A GPU's fast pow takes no negative base, so the sign is put back by hand.
template <class A>
struct Power {
  A exponent;
  A of_minus_one;  // 1, -1, or NaN for a fraction

  JS_INLINE A operator()(A x, A) const {
    if (exponent == -1) return 1 / x;
    if (exponent == A(0.5)) return std::sqrt(x);
    if (exponent == 0) return 1;
    return std::pow(std::abs(x), exponent) * (x < 0 ? of_minus_one : 1);
  }
};

struct PowerOp : Definition {
  static constexpr const char* kName = "power";
  Tensor x = input("x", floats());
  double exponent = real("exponent");
  Output y = output("y");

  Unit infer() { return y.make_like(x), x.dtype(); }

  template <class T>
  void run(Context& ctx) {
    const Power<Wide<T>> power{Wide<T>(exponent), Wide<T>(std::pow(-1.0, exponent))};
    map_elements(ctx, x.numel(), y.data<T>(), power, x.data<T>());
  }
};

enum class Relation { kLess, kAtMost, kEqual, kUnequal, kAtLeast, kGreater };

// x against `other`, or else against the number as the type of x holds it.
struct CompareOp : Definition {
  static constexpr const char* kName = "compare";
  Tensor x = input("x", floats());
  Relation kind = choice("kind", Relation::kGreater);
  Tensor other = optional("other", x.dtype());
  double number = real("number", {}, 0);
  Output mask = output("mask");

  Unit infer() {
    if (other) expect_like("other", other, x);
    return mask.make_like(x, kBool), x.dtype();
  }

  template <class T>
  void run(Context& ctx) {
    const T *left = x.data<T>(), *right = other.data<T>();
    const Wide<T> fixed = Wide<T>(T(number));
    const int relation = int(kind);
    bool* result = mask.data<bool>();
    for_each(
        ctx, x.numel(), JS_LAMBDA(int64_t i) {
          const Wide<T> a = Wide<T>(left[i]), b = right ? Wide<T>(right[i]) : fixed;
          const int holding = (a < b) | (a <= b) << 1 | (a == b) << 2 | (a != b) << 3 | (a >= b) << 4 | (a > b) << 5;
          result[i] = holding >> relation & 1;
        });
  }
};

// The output function of SplitMix64.
JS_INLINE uint64_t scrambled(uint64_t word) {
  word = (word ^ word >> 30) * 0xbf58476d1ce4e5b9;
  word = (word ^ word >> 27) * 0x94d049bb133111eb;
  return word ^ word >> 31;
}

// A draw from (0, 1] for each value of `like`. It depends on the bits of the seed, the `series` and its place alone.
struct UniformOp : Definition {
  static constexpr const char* kName = "uniform";
  Tensor like = input("like", kAnyDtype), seed = input("seed", kFloat32, {2});
  int series = integer("series", kCount);
  Output draws = output("draws");

  Unit infer() { return draws.make_like(like, kFloat32), kFloat32; }

  template <class T>
  void run(Context& ctx) {
    constexpr uint64_t kGoldenGamma = 0x9e3779b97f4a7c15;
    constexpr int kBits = 24;  // that a float32 holds
    const uint32_t* words = seed.data<const uint32_t>();
    const uint64_t offset = series * kGoldenGamma;
    float* result = draws.data<float>();
    for_each(
        ctx, draws.numel(), JS_LAMBDA(int64_t i) {
          const uint64_t start = scrambled((uint64_t(words[0]) << 32 | words[1]) + offset);
          result[i] = float((scrambled(start + i * kGoldenGamma) >> (64 - kBits)) + 1) / (1 << kBits);
        });
  }
};

JS_OPERATIONS(unit_per_float, FloorOp, DivideOp, ToFloatsOp, PowerOp, CompareOp, UniformOp)

}  // namespace jsparse
