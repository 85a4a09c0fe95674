// Encodings without parameters. Positions have the type of the features' sums.
#include "fields/basis.h"
#include "registry/definition.h"

namespace jsparse {

struct BasisInputs : Definition {
  static constexpr int kMaxOctaves = 32, kMaxDegree = 8, kMaxBins = 1 << 16;
  Size rows;
  BasisKind kind = choice("kind", BasisKind::kSphericalHarmonics);
  int dims = integer("dims", kPositive), terms = integer("terms", {1, double(most_terms())});
  Basis basis{kind, dims, terms, real("scale", {}, 1), real("offset", {}, 0)};
  Tensor x = input("x", kWideFloats, {rows, dims});

  int most_terms() const {
    if (kind == BasisKind::kIdentity) return 1;
    return kind == BasisKind::kOneBlob ? kMaxBins : kind == BasisKind::kSphericalHarmonics ? kMaxDegree : kMaxOctaves;
  }

  Unit checked_unit(Dtype features) const {
    require(wide(features) == x.dtype(), "float64 positions for float64 features, and otherwise float32");
    require(kind != BasisKind::kSphericalHarmonics || dims == 3, "3 dimensions for spherical harmonics");
    require(int64_t(dims) * basis.per_input() <= INT32_MAX, "up to 2^31 - 1 features");
    return features;
  }
};

struct BasisEncodeOp : BasisInputs {
  static constexpr const char* kName = "basis_encode";
  Dtype features = dtype("dtype", floats());
  Output y = output("y");

  Unit infer() {
    const Unit unit = checked_unit(features);
    return y.make(features, {rows, basis.width()}), unit;
  }

  template <class T>
  void run(Context& ctx) {
    basis_encode(ctx, basis, x.data<Wide<T>>(), rows, y.data<T>());
  }
};

struct BasisGradOp : BasisInputs {
  static constexpr const char* kName = "basis_grad";
  Tensor dy = input("dy", floats());
  Output dx = output("dx");

  Unit infer() {
    const Unit unit = checked_unit(dy.dtype());
    return expect("dy", dy, dy.dtype(), {rows, basis.width()}), dx.make_like(x), unit;
  }

  template <class T>
  void run(Context& ctx) {
    basis_grad<T>(ctx, basis, x.data<Wide<T>>(), dy.data<T>(), rows, dx.data<Wide<T>>());
  }
};

JS_OPERATIONS(unit_per_float, BasisEncodeOp, BasisGradOp)

}  // namespace jsparse
