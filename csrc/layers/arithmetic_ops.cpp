// Arithmetic on each value alone: sums, products, leaky ReLU and dropout.
#include "core/elementwise.h"
#include "registry/definition.h"

namespace jsparse {

// An operation whose result is like its first input.
struct OnValues : Definition {
  Tensor x = input("x", floats());
};

enum class Combination { kAdd, kSubtract, kMultiply };

template <Combination Kind>
struct Combine {
  template <class A>
  JS_INLINE A operator()(A a, A b) const {
    return Kind == Combination::kAdd ? a + b : Kind == Combination::kSubtract ? a - b : a * b;
  }
};

struct CombineOp : OnValues {
  static constexpr const char* kName = "combine";
  Tensor other = input("other", x.dtype());
  Combination kind = choice("kind", Combination::kMultiply);
  Output y = output("y");

  Unit infer() { return expect_like("other", other, x), y.make_like(x), x.dtype(); }

  template <class T>
  void run(Context& ctx) {
    const auto apply = [&](auto f) { map_elements(ctx, x.numel(), y.data<T>(), f, x.data<T>(), other.data<T>()); };
    if (kind == Combination::kAdd) apply(Combine<Combination::kAdd>{});
    if (kind == Combination::kSubtract) apply(Combine<Combination::kSubtract>{});
    if (kind == Combination::kMultiply) apply(Combine<Combination::kMultiply>{});
  }
};

// A number as the features' type holds it.
template <class T>
Wide<T> rounded_to(double number) {
  return Wide<T>(T(number));
}

template <class A>
struct Affine {
  A scale, shift;
  JS_INLINE A operator()(A x, A) const { return x * scale + shift; }
};

// x * scale + shift. The default shift is -0, which alone leaves every product as it is.
struct AffineOp : OnValues {
  static constexpr const char* kName = "affine";
  double scale = real("scale", {}, 1), shift = real("shift", {}, -0.0);
  Output y = output("y");

  Unit infer() { return y.make_like(x), x.dtype(); }

  template <class T>
  void run(Context& ctx) {
    map_elements(ctx, x.numel(), y.data<T>(), Affine<Wide<T>>{rounded_to<T>(scale), rounded_to<T>(shift)}, x.data<T>());
  }
};

template <class A>
struct Gate {
  A slope;
  JS_INLINE A operator()(A x, A sign) const { return !(sign <= 0) ? x : slope == 0 ? A(0) : x * slope; }
};

// x, times `slope` where `signs` is zero or less. With x as its own signs that is leaky ReLU, and with a gradient as x
// it is leaky ReLU's gradient.
struct GateOp : OnValues {
  static constexpr const char* kName = "gate";
  Tensor signs = input("signs", x.dtype());
  double slope = real("slope");
  Output y = output("y");

  Unit infer() { return expect_like("signs", signs, x), y.make_like(x), x.dtype(); }

  template <class T>
  void run(Context& ctx) {
    map_elements(ctx, x.numel(), y.data<T>(), Gate<Wide<T>>{Wide<T>(slope)}, x.data<T>(), signs.data<T>());
  }
};

template <class A>
struct Drop {
  float p;
  A gain;
  JS_INLINE A operator()(A x, float draw) const { return x * (draw > p ? gain : A(0)); }
};

// Zeroes the values whose draw from [0, 1] is `p` or less, and divides the others by 1 - p. It is its own gradient.
struct DropoutOp : OnValues {
  static constexpr const char* kName = "dropout";
  Tensor draws = input("draws", kFloat32);
  double p = real("p", {0, 1});
  Output y = output("y");

  Unit infer() { return require(draws.numel() == x.numel(), "a draw for each value"), y.make_like(x), x.dtype(); }

  template <class T>
  void run(Context& ctx) {
    const Drop<Wide<T>> drop{float(p), rounded_to<T>(float(p < 1 ? 1 / (1 - p) : 0))};
    map_elements(ctx, x.numel(), y.data<T>(), drop, x.data<T>(), draws.data<float>());
  }
};

JS_OPERATIONS(unit_per_float, CombineOp, AffineOp, GateOp, DropoutOp)

}  // namespace jsparse
