// Activations and their gradients.
#include "layers/activation.h"
#include "registry/definition.h"

namespace jsparse {

// The activation of z or, given `dy`, the gradient of z.
struct ActivateOp : Definition {
  static constexpr const char* kName = "activate";
  Tensor z = input("z", floats());
  Activation kind = choice("kind", Activation::kGelu);
  Tensor dy = optional("dy", z.dtype());
  Output y = output("y");

  Unit infer() {
    if (dy) expect_like("dy", dy, z);
    return y.make_like(z), z.dtype();
  }

  template <class T>
  void run(Context& ctx) {
    apply_activation<T>(ctx, kind, z.data<T>(), dy.data<T>(), z.numel(), y.data<T>());
  }
};

JS_OPERATIONS(unit_per_float, ActivateOp)

}  // namespace jsparse
