// Rigid alignment of paired points. The number of dimensions is the variant.
#include "linalg/kabsch.h"
#include "registry/definition.h"

namespace jsparse {

inline Units kabsch_units(jsparse_device) { return units_of(kWideFloats, {2, 3}); }

struct PointPairInputs : Definition {
  Size count, size, dims{2, 3};
  Tensor x = input("source", kWideFloats, {count, size, dims}), y = input("target", x.dtype(), {count, size, dims});
  Tensor weights = optional("weights", x.dtype(), {count, size});

  int64_t record_length() const { return (dims == 2 ? sizeof(Alignment<2>) : sizeof(Alignment<3>)) / sizeof(double); }

  template <class T>
  PointPairs<T> pairs() const {
    return {x.data<T>(), y.data<T>(), weights.data<T>(), count, size};
  }
};

struct KabschOp : PointPairInputs {
  static constexpr const char* kName = "kabsch";
  Output rotations = output("rotations"), translations = output("translations"), record = output("record");

  Unit infer() {
    rotations.make(x.dtype(), {count, dims, dims}), translations.make(x.dtype(), {count, dims});
    record.make(kFloat64, {count, record_length()});
    return {x.dtype(), {dims}};
  }

  template <class T, int D>
  void run(Context& ctx) {
    kabsch<D>(ctx, pairs<T>(), rotations.data<T>(), translations.data<T>(), record.data<double>());
  }
};

struct KabschGradOp : PointPairInputs {
  static constexpr const char* kName = "kabsch_grad";
  Tensor record = input("record", kFloat64, {count, record_length()});
  Tensor drotations = optional("drotations", x.dtype(), {count, dims, dims});
  Tensor dtranslations = optional("dtranslations", x.dtype(), {count, dims});
  Output dx = output("dsource"), dy = output("dtarget"), dweights = output("dweights");

  Unit infer() {
    dx.make_like(x), dy.make_like(y), dweights.make_like(weights);
    return {x.dtype(), {dims}};
  }

  template <class T, int D>
  void run(Context& ctx) {
    kabsch_grad<D, T>(ctx, pairs<T>(), record.data<double>(), drotations.data<T>(), dtranslations.data<T>(),
                      dx.data<T>(), dy.data<T>(), dweights.data<T>());
  }
};

JS_OPERATIONS(kabsch_units, KabschOp, KabschGradOp)

}  // namespace jsparse
