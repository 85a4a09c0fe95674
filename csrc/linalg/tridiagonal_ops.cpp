// Tridiagonal systems.
#include "linalg/tridiagonal.h"
#include "registry/definition.h"

namespace jsparse {

struct TridiagonalOp : Definition {
  static constexpr const char* kName = "solve_tridiagonal";
  Size m, columns;
  Tensor lower = input("lower", kWideFloats, {m}), diagonal = input("diagonal", lower.dtype(), {m});
  Tensor upper = input("upper", lower.dtype(), {m}), b = input("b", lower.dtype(), {m, columns});
  bool pivoting = flag("pivoting"), transposed = flag("transposed");
  Output x = output("x");

  Unit infer() { return x.make_like(b), b.dtype(); }

  template <class T>
  void run(Context& ctx) {
    solve_tridiagonal<T>(ctx, lower.data<T>(), diagonal.data<T>(), upper.data<T>(), m, transposed, pivoting,
                         b.data<T>(), columns, x.data<T>());
  }
};

// `adjoint` solves the transposed system for the gradient of x.
struct TridiagonalGradOp : Definition {
  static constexpr const char* kName = "tridiagonal_grad";
  Size m, columns;
  Tensor adjoint = input("adjoint", kWideFloats, {m, columns}), x = input("x", adjoint.dtype(), {m, columns});
  Outputs grads = outputs("ddiagonals", 3);

  Unit infer() {
    for (int band = 0; band < grads.size; ++band) grads[band].make(x.dtype(), {m});
    return x.dtype();
  }

  template <class T>
  void run(Context& ctx) {
    tridiagonal_grad<T>(ctx, adjoint.data<T>(), x.data<T>(), m, columns,
                        {{grads[0].data<T>(), grads[1].data<T>(), grads[2].data<T>()}});
  }
};

JS_OPERATIONS(unit_per_wide_float, TridiagonalOp, TridiagonalGradOp)

}  // namespace jsparse
