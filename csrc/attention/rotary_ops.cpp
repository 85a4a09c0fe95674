// Rotary positions. See attention/rotary.h.
#include "attention/rotary.h"
#include "registry/common.h"

namespace jsparse {

// Turns the first `heads` of `head_size` channels each. Its gradient is the same, `backwards`.
struct RotateOp : Definition {
  static constexpr const char* kName = "rotate";
  Size rows = kRowCount, channels = kChannelCount, width = kSiteWidth;
  Tensor x = input("x", floats(), {rows, channels}), positions = input("positions", kInt32, {rows, width});
  NumberList stride = integers("stride", kPositive, width - 1);
  int heads = integer("heads", kPositive), head_size = integer("head_size", {1, 2 * Rotary::kMostPairs});
  double base = real("base", {1, INFINITY});
  bool interleaved = flag("interleaved"), backwards = flag("backwards");
  Output y = output("y");

  Unit infer() {
    require(int64_t(heads) * head_size <= channels, "heads that fit the channels");
    return y.make_like(x), x.dtype();
  }

  template <class T>
  void run(Context& ctx) {
    const int axes = width - 1;
    Rotary rotary{axes, head_size / (2 * axes), heads, head_size, interleaved, stride.array<Rotary::kMostAxes>(), {}};
    rotary.set_base(base, backwards);
    rotate(ctx, rotary, positions.data<int>(), x.data<T>(), rows, channels, y.data<T>());
  }
};

JS_OPERATIONS(unit_per_float, RotateOp)

}  // namespace jsparse
