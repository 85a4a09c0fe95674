// Losses on logits. See layers/losses.h. Each gives its `loss`, and the `slopes` that "loss_grad" takes.
#include "layers/losses.h"
#include "registry/common.h"

namespace jsparse {

struct ClassifiedInputs : Definition {
  Size rows = kRowCount, classes = kChannelCount;
  Tensor logits = input("logits", kWideFloats, {rows, classes}), labels = input("labels", kInt32, {rows});
  int ignored = integer("ignored", kAnyInt, -1);

  template <class T>
  Classified<T> job() const {
    return {logits.data<T>(), labels.data<int>(), rows, classes, ignored};
  }
};

struct ClassLossOp : ClassifiedInputs {
  static constexpr const char* kName = "class_loss";
  Tensor weights = optional("weights", logits.dtype(), {classes});
  double smoothing = real("smoothing", {0, 1}, 0), gamma = real("gamma", {0, INFINITY}, 0);
  Reduction reduction = choice("reduction", Reduction::kMean);
  Output loss = output("loss"), slopes = output("slopes");

  Unit infer() {
    loss.make(logits.dtype(), {reduction == Reduction::kNone ? rows : 1});
    return slopes.make_like(logits), logits.dtype();
  }

  template <class T>
  void run(Context& ctx) {
    class_loss<T>(ctx, job<T>(), weights.data<T>(), smoothing, gamma, reduction, slopes.data<T>(), loss.data<T>());
  }
};

struct DiceLossOp : ClassifiedInputs {
  static constexpr const char* kName = "dice_loss";
  double smooth = real("smooth", {0, INFINITY});
  bool squared = flag("squared");
  Output loss = output("loss"), slopes = output("slopes");

  Unit infer() { return loss.make(logits.dtype(), {1}), slopes.make_like(logits), logits.dtype(); }

  template <class T>
  void run(Context& ctx) {
    dice_loss(ctx, job<T>(), smooth, squared, slopes.data<T>(), loss.data<T>());
  }
};

struct LovaszLossOp : ClassifiedInputs {
  static constexpr const char* kName = "lovasz_loss";
  static constexpr int kMostClasses = 65535;
  Output loss = output("loss"), slopes = output("slopes");

  Unit infer() {
    require(classes <= kMostClasses && logits.numel() <= kMaxRows, "up to 65,535 classes, and fewer than 2^29 logits");
    return loss.make(logits.dtype(), {1}), slopes.make_like(logits), logits.dtype();
  }

  template <class T>
  void run(Context& ctx) {
    lovasz_loss(ctx, job<T>(), slopes.data<T>(), loss.data<T>());
  }
};

struct BinaryLossOp : Definition {
  static constexpr const char* kName = "binary_loss";
  Tensor logits = input("logits", kWideFloats), targets = input("targets", logits.dtype());
  Tensor positive_weights = optional("positive_weights", logits.dtype());
  double gamma = real("gamma", {0, INFINITY}, 0), on = real("on", {}, 1), off = real("off", {}, 1);
  Reduction reduction = choice("reduction", Reduction::kMean);
  Output loss = output("loss"), slopes = output("slopes");

  Unit infer() {
    expect_like("targets", targets, logits);
    require(!positive_weights || (positive_weights.numel() && logits.numel() % positive_weights.numel() == 0),
            "a positive weight for each column");
    reduction == Reduction::kNone ? loss.make_like(logits) : loss.make(logits.dtype(), {1});
    return slopes.make_like(logits), logits.dtype();
  }

  template <class T>
  void run(Context& ctx) {
    binary_loss<T>(ctx, logits.data<T>(), targets.data<T>(), logits.numel(), positive_weights.numel(),
                   positive_weights.data<T>(), gamma, on, off, reduction, slopes.data<T>(), loss.data<T>());
  }
};

// Each value of `dloss` multiplies an equal run of the slopes.
struct LossGradOp : Definition {
  static constexpr const char* kName = "loss_grad";
  Tensor slopes = input("slopes", kWideFloats), dloss = input("dloss", slopes.dtype());
  Output dlogits = output("dlogits");

  Unit infer() {
    require(!slopes.numel() || (dloss.numel() && slopes.numel() % dloss.numel() == 0), "equal runs of slopes");
    return dlogits.make_like(slopes), slopes.dtype();
  }

  template <class T>
  void run(Context& ctx) {
    const T *from = slopes.data<T>(), *factors = dloss.data<T>();
    T* to = dlogits.data<T>();
    const int64_t length = slopes.numel() / greater<int64_t>(dloss.numel(), 1);
    for_each(ctx, slopes.numel(), JS_LAMBDA(int64_t i) { to[i] = from[i] * factors[i / length]; });
  }
};

JS_OPERATIONS(unit_per_wide_float, ClassLossOp, DiceLossOp, LovaszLossOp, BinaryLossOp, LossGradOp)

}  // namespace jsparse
