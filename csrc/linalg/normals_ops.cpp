// Surface normals from a table of neighbours. The number of dimensions is the variant.
#include "linalg/normals.h"
#include "registry/definition.h"

namespace jsparse {

inline Units normals_units(jsparse_device) { return units_of(kWideFloats, {2, 3}); }

struct NeighbourhoodInputs : Definition {
  Size rows, dims{2, 3}, k;
  Tensor points = input("points", kWideFloats, {rows, dims}), table = input("table", kInt32, {rows, k});

  template <class T, int D>
  Neighbourhoods<D, T> near() const {
    return {points.data<T>(), table.data<int>(), rows, k};
  }
};

struct NormalsOp : NeighbourhoodInputs {
  static constexpr const char* kName = "normals";
  NumberList viewpoint = reals("viewpoint", {}, dims);
  Output normals = output("normals"), eigenvalues = output("eigenvalues"), eigenvectors = output("eigenvectors");

  Unit infer() {
    normals.make_like(points), eigenvalues.make_like(points, kFloat64), eigenvectors.make(kFloat64, {rows, dims, dims});
    return {points.dtype(), {dims}};
  }

  template <class T, int D>
  void run(Context& ctx) {
    estimate_normals(ctx, near<T, D>(), viewpoint.array<D, double>(), normals.data<T>(), eigenvalues.data<double>(),
                     eigenvectors.data<double>());
  }
};

// `dentries` is what each entry of the table adds to the gradient of the point that it names.
struct NormalsGradOp : NeighbourhoodInputs {
  static constexpr const char* kName = "normals_grad";
  Tensor normals = input("normals", points.dtype(), {rows, dims});
  Tensor eigenvalues = input("eigenvalues", kFloat64, {rows, dims});
  Tensor eigenvectors = input("eigenvectors", kFloat64, {rows, dims, dims});
  Tensor dnormals = input("dnormals", points.dtype(), {rows, dims});
  Output dentries = output("dentries");

  Unit infer() { return dentries.make(points.dtype(), {table.numel(), dims}), Unit{points.dtype(), {dims}}; }

  template <class T, int D>
  void run(Context& ctx) {
    normals_grad<D, T>(ctx, near<T, D>(), normals.data<T>(), eigenvalues.data<double>(), eigenvectors.data<double>(),
                       dnormals.data<T>(), dentries.data<T>());
  }
};

JS_OPERATIONS(normals_units, NormalsOp, NormalsGradOp)

}  // namespace jsparse
