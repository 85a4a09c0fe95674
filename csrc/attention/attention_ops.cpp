// Attention within patches of rows. See attention/attention.h. The size of a head is the variant.
#include "attention/attention.h"
#include "registry/common.h"

namespace jsparse {

inline Units usual_heads(jsparse_device device) { return units_of(floats_on(device), {16, 32, 64}); }

struct AttentionInputs : Definition {
  static constexpr int kMaxHeadSize = 256, kMaxHeads = 65535;
  Size rows, columns{3}, boundaries{1};
  Tensor qkv = input("qkv", floats(), {rows, columns}, JSPARSE_ALIGNMENT);
  Tensor starts = input("starts", kInt32, {boundaries});
  int heads = integer("heads", {1, kMaxHeads}), patch = integer("patch", kPositive);
  double scale = real("scale");

  Unit checked_unit() const {
    const int size = columns / 3 / heads;
    require(3 * heads * size == columns && size <= kMaxHeadSize, "queries, keys and values in heads of up to 256");
    require(boundaries > 1 || !rows, "an item for the rows");
    return {qkv.dtype(), {size}};
  }

  template <class T, int D>
  Attention<D, T> job(const Tensor& log_sum_exp) const {
    return {qkv.data<T>(), rows,  starts.data<int>(), boundaries - 1,
            heads,         patch, Wide<T>(scale),     log_sum_exp.data<Wide<T>>()};
  }
};

struct AttentionOp : AttentionInputs {
  static constexpr const char* kName = "patch_attention";
  Output y = output("y"), log_sum_exp = output("log_sum_exp");

  Unit infer() {
    y.make(qkv.dtype(), {rows, columns / 3}), log_sum_exp.make(wide(qkv.dtype()), {rows, heads});
    return checked_unit();
  }

  template <class T, int D>
  void run(Context& ctx) {
    attend(ctx, job<T, D>(log_sum_exp), y.data<T>());
  }
};

struct AttentionGradOp : AttentionInputs {
  static constexpr const char* kName = "patch_attention_grad";
  Tensor y = input("y", qkv.dtype(), {rows, columns / 3}, JSPARSE_ALIGNMENT);
  Tensor log_sum_exp = input("log_sum_exp", wide(qkv.dtype()), {rows, heads});
  Tensor dy = input("dy", qkv.dtype(), {rows, columns / 3}, JSPARSE_ALIGNMENT);
  Output dqkv = output("dqkv");

  Unit infer() { return dqkv.make_like(qkv), checked_unit(); }

  template <class T, int D>
  void run(Context& ctx) {
    attention_grad<D, T>(ctx, job<T, D>(log_sum_exp), y.data<T>(), dy.data<T>(), dqkv.data<T>());
  }
};

JS_OPERATIONS(usual_heads, AttentionOp, AttentionGradOp)

}  // namespace jsparse
