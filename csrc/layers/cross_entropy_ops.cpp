// Softmax cross-entropy, averaged over the rows whose label is a class other than `ignored`.
#include "layers/cross_entropy.h"
#include "registry/common.h"

namespace jsparse {

struct CrossEntropyInputs : Definition {
  Size rows, classes = kChannelCount;
  Tensor logits = input("logits", floats(), {rows, classes}), labels = input("labels", kInt32, {rows});
  int ignored = integer("ignored", kAnyInt, -1);
  double smoothing = real("smoothing", {0, 1}, 0);

  template <class T>
  CrossEntropy<T> job(const Tensor& saved) const {
    return {logits.data<T>(), labels.data<int>(), rows, classes, ignored, Wide<T>(smoothing), saved.data<Wide<T>>()};
  }
};

struct CrossEntropyOp : CrossEntropyInputs {
  static constexpr const char* kName = "cross_entropy";
  Output loss = output("loss"), saved = output("saved");

  Unit infer() {
    loss.make(wide(logits.dtype()), {1}), saved.make(wide(logits.dtype()), {rows + int64_t(1)});
    return logits.dtype();
  }

  template <class T>
  void run(Context& ctx) {
    cross_entropy(ctx, job<T>(saved), loss.data<Wide<T>>());
  }
};

struct CrossEntropyGradOp : CrossEntropyInputs {
  static constexpr const char* kName = "cross_entropy_grad";
  Tensor saved = input("saved", wide(logits.dtype()), {rows + int64_t(1)});
  Tensor dloss = input("dloss", wide(logits.dtype()), {1});
  Output dlogits = output("dlogits");

  Unit infer() { return dlogits.make_like(logits), logits.dtype(); }

  template <class T>
  void run(Context& ctx) {
    cross_entropy_grad(ctx, job<T>(saved), dloss.data<Wide<T>>(), dlogits.data<T>());
  }
};

JS_OPERATIONS(unit_per_float, CrossEntropyOp, CrossEntropyGradOp)

}  // namespace jsparse
