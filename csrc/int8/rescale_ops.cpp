// The 8-bit operations that keep channels apart.
#include "int8/pool.h"
#include "int8/rescale_inputs.h"

namespace jsparse {

// The channels are the last axis, along which the factors repeat if they are fewer.
struct RescaleOp : Definition {
  static constexpr const char* kName = "rescale";
  Tensor x = input("x", kCodesOrFloats);
  RescaleInputs epilogue{*this};
  Output y = output("y");

  Unit infer() { return y.make_like(x, epilogue.dtype), epilogue.check(*this, y, true), Unit(); }
  void run(Context& ctx) { rescale(ctx, x.numel() / epilogue.channels, codes_or_floats(x), epilogue.into(y)); }
};

struct PoolInt8Op : Definition {
  static constexpr const char* kName = "pool_int8";
  Size sources, channels = kChannelCount;
  Tensor x = input("x", Dtype::kInt8, {sources, channels});
  TableInputs table{*this};
  Pooling kind = choice("kind", Pooling::kMax);
  RescaleInputs epilogue{*this};
  Output y = output("y");

  Unit infer() { return y.make(epilogue.dtype, {table.targets, channels}), epilogue.check(*this, y), Unit(); }
  void run(Context& ctx) { pool_int8(ctx, table, kind, x.data<int8_t>(), epilogue.into(y)); }
};

JS_OPERATIONS(one_unit, RescaleOp, PoolInt8Op)

}  // namespace jsparse
