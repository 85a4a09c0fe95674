// BatchNorm and GroupNorm, with a residual and an activation. See layers/norm.h.
#include "layers/norm_grad.h"
#include "registry/common.h"

namespace jsparse {

struct NormInputs : Definition {
  Size rows, channels = kChannelCount;
  Tensor x = input("x", floats(), {rows, channels});
  Tensor gamma = per_channel("gamma"), beta = per_channel("beta");
  ItemInputs items{*this, rows};
  int group_size = integer("group_size", kPositive, 1);
  bool fixed = flag("fixed");
  double slope = real("slope", {}, 1);

  Tensor per_channel(const char* name) { return optional(name, floats(), {channels}); }

  Unit checked_unit() const {
    require(channels % group_size == 0, "a group_size that divides the channels");
    require(!fixed || !items.starts, "one item, if the statistics are fixed");
    return x.dtype();
  }

  template <class T>
  Norm<T> job(const Tensor& stats) const {
    return {items.over(rows),      channels,      group_size,   fixed,         x.data<T>(),
            stats.data<Wide<T>>(), gamma.param(), beta.param(), Wide<T>(slope)};
  }
};

// With a running `mean` and `variance`, it normalizes by them if they are `fixed`, and otherwise gives their next
// values.
struct NormOp : NormInputs {
  static constexpr const char* kName = "norm";
  double eps = real("eps");
  Tensor residual = optional("residual", x.dtype(), {rows, channels});
  Tensor mean = per_channel("mean"), variance = per_channel("variance");
  double momentum = real("momentum", {}, 0);
  Output y = output("y"), stats = output("stats"), new_mean = output("new_mean"), new_variance = output("new_variance");

  Unit infer() {
    require(bool(mean) == bool(variance) && (mean || !fixed), "both a running mean and a running variance");
    require(!mean || !items.starts, "one item, if it has running statistics");
    y.make_like(x), stats.make(wide(x.dtype()), {items.count(), 2, channels});
    if (!fixed) new_mean.make_like(mean), new_variance.make_like(variance);
    return checked_unit();
  }

  template <class T>
  void run(Context& ctx) {
    const Running running{mean.param(), variance.param(), new_mean.param(), new_variance.param(), momentum};
    normalize<T>(ctx, job<T>(stats), eps, running, residual.data<T>(), y.data<T>());
  }
};

// The result of "norm" again, from its `stats`, if it had no residual.
struct ApplyNormOp : NormInputs {
  static constexpr const char* kName = "apply_norm";
  Tensor stats = input("stats", wide(x.dtype()), {items.count(), 2, channels});
  Output y = output("y");

  Unit infer() { return y.make_like(x), checked_unit(); }

  template <class T>
  void run(Context& ctx) {
    with_packs<T>(channels, {x.data<T>(), y.data<T>()},
                  [&](auto v) { apply_norm<decltype(v)::value, T>(ctx, job<T>(stats), nullptr, y.data<T>()); });
  }
};

// `y` is given if there was a residual, which then gets a gradient.
struct NormGradOp : NormInputs {
  static constexpr const char* kName = "norm_grad";
  Tensor stats = input("stats", wide(x.dtype()), {items.count(), 2, channels});
  Tensor dy = input("dy", x.dtype(), {rows, channels}), y = optional("y", x.dtype(), {rows, channels});
  Output dx = output("dx"), dresidual = output("dresidual"), dgamma = output("dgamma"), dbeta = output("dbeta");

  Unit infer() {
    dx.make_like(x), dresidual.make_like(y), dgamma.make_like(gamma), dbeta.make_like(beta);
    return checked_unit();
  }

  template <class T>
  void run(Context& ctx) {
    norm_grad<T>(ctx, {job<T>(stats), dy.data<T>(), y.data<T>(), dx.data<T>(), dresidual.data<T>(), dgamma.param(),
                       dbeta.param()});
  }
};

JS_OPERATIONS(unit_per_float, NormOp, ApplyNormOp, NormGradOp)

}  // namespace jsparse
