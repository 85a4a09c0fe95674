// An encoding and a perceptron in one kernel. See fields/field.cuh.
//
// The encoding is generated source: the expression JS_ENCODING, which the unit is built with.
#include "fields/mlp_inputs.h"
#ifdef __CUDACC__
#include "fields/field.cuh"
#endif

namespace jsparse {

// `encoding_digest` is that of the expression, which reads its grids' levels and tables from `arrays`.
struct FieldOp : MlpInputs {
  static constexpr const char* kName = "field";
  Size rows, dims{1};
  Tensor x = input("x", kFloat32, {rows, dims});
  Tensors arrays = inputs("arrays", kFloat32 | kInt32);
  NumberList encoding_digest = integers("encoding_digest", kCount, 2);
  Dtype features = dtype("dtype", kHalves);
  Output y = output("y");

  Unit infer() {
    y.make(features, {rows, output_columns()});
    return checked_unit(features, encoding_digest[0], encoding_digest[1]);
  }

#ifdef __CUDACC__
  template <class T, int... Variant>
  void run(Context& ctx) {
    field_forward(ctx, network<T, Variant...>(), JS_ENCODING, x.data<float>(), dims, rows, y.data<T>());
  }
#endif
};

JS_OPERATIONS(units_on_demand, FieldOp)

}  // namespace jsparse
