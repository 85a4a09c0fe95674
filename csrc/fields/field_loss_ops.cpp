// The losses of neural fields. Targets have the type of the sums.
#include "fields/field_loss.h"
#include "registry/definition.h"

namespace jsparse {

struct FieldLossInputs : Definition {
  Size rows, channels;
  Tensor predictions = input("predictions", floats(), {rows, channels});
  Tensor targets = input("targets", wide(predictions.dtype()), {rows, channels});
  LossKind kind = choice("kind", LossKind::kVariance);

  Unit checked_unit() const {
    require(kind != LossKind::kRelativeL2Luminance || channels >= 3, "three channels for a luminance");
    return predictions.dtype();
  }

  template <class T>
  FieldLoss<T> loss() const {
    return {kind, predictions.data<T>(), targets.data<Wide<T>>(), rows, channels};
  }
};

struct FieldLossOp : FieldLossInputs {
  static constexpr const char* kName = "field_loss";
  Output mean = output("mean");

  Unit infer() { return mean.make(targets.dtype(), {1}), checked_unit(); }

  template <class T>
  void run(Context& ctx) {
    field_loss(ctx, loss<T>(), mean.data<Wide<T>>());
  }
};

struct FieldLossGradOp : FieldLossInputs {
  static constexpr const char* kName = "field_loss_grad";
  Tensor dmean = input("dmean", targets.dtype(), {1});
  Output dpredictions = output("dpredictions");

  Unit infer() { return dpredictions.make_like(predictions), checked_unit(); }

  template <class T>
  void run(Context& ctx) {
    field_loss_grad<T>(ctx, loss<T>(), dmean.data<Wide<T>>(), dpredictions.data<T>());
  }
};

JS_OPERATIONS(unit_per_float, FieldLossOp, FieldLossGradOp)

}  // namespace jsparse
