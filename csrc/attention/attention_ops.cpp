// Attention within groups of rows. See attention/attention.h. A GPU has a unit for each padded size of a head.
#include "registry/common.h"

#ifdef __CUDACC__
#include "attention/attention.cuh"
#else
#include "attention/attention_cpu.h"
#endif

namespace jsparse {

inline Unit attention_unit(bool on_gpu, Dtype dtype, int size, bool exact) {
  constexpr int kLeast = 16;
  return {dtype, {on_gpu ? greater(kLeast, 1 << bit_width(size - 1)) : 0, on_gpu && exact && dtype == kFloat32}};
}

inline Units usual_heads(jsparse_device device) {
  if (device != JSPARSE_CUDA)
    return {attention_unit(false, kFloat32, 0, false), attention_unit(false, kFloat64, 0, false)};
  Units units;
  for (int size : {16, 32, 64, 128}) {
    for (Dtype dtype : {kFloat32, kFloat16, kBfloat16}) units.push_back(attention_unit(true, dtype, size, false));
    for (Dtype dtype : {kFloat32, kFloat64})
      if (size <= 64) units.push_back(attention_unit(true, dtype, size, true));
  }
  return units;
}

// Group g has the rows order[starts[g] .. starts[g + 1]), and every row is in one group.
struct AttentionShape {
  static constexpr int kMaxHeads = 65535;
  Tensor q, k, v, order, starts;
  int heads, patch;
  double scale;
  bool exact;

  // Without k and v, q has all three side by side. With three axes, k and v have some rows for each group.
  int channels() const { return q[1] / (k ? 1 : 3); }
  int groups() const { return starts[0] - 1; }
  bool is_cross() const { return k.rank() == 3; }

  Unit checked_unit(const Definition& op) const {
    const int size = channels() / heads;
    op.require(size && size <= kMaxHeadSize && size * heads * (k ? 1 : 3) == q[1],
               "queries, keys and values in heads of up to 256");
    op.require(groups() || !q[0], "a group for the rows");
    op.require(!order || order.numel() == q[0], "a place in the order for each row");
    op.require(bool(k) == bool(v), "both k and v, or neither");
    if (is_cross()) {
      op.expect("k", k, q.dtype(), {groups(), k[1], q[1]}), op.expect("v", v, q.dtype(), {groups(), k[1], q[1]});
      op.require(k[0] * k[1] <= kMaxRows && patch == kNoPatches, "a context of fewer than 2^29 rows, and no patches");
    } else if (k) {
      op.expect("k", k, q.dtype(), {q[0], q[1]}), op.expect("v", v, q.dtype(), {q[0], q[1]});
    }
    return attention_unit(op.on_gpu(), q.dtype(), size, exact);
  }

  template <class T>
  Heads<T> whole(const Tensor& tensor) const {
    return {tensor.data<T>(), channels(), channels() / heads};
  }

  // Part 0, 1 or 2 of arrays that are like q, k and v.
  template <class T>
  Heads<T> part(int which, const Tensor& first, const Tensor& own) const {
    return k ? whole<T>(own) : Heads<T>{first.data<T>() + which * channels(), q[1], channels() / heads};
  }

  template <class T>
  Attention<T> job(const Tensor& y, const Tensor& log_sum_exp) const {
    const Side queries{int(q[0]), order.data<int>(), starts.data<int>(), 0};
    const Side keys = is_cross() ? Side{int(k[0] * k[1]), nullptr, nullptr, int(k[1])} : queries;
    Attention<T> job{queries, keys, groups(), patch, heads, channels() / heads, Wide<T>(scale)};
    job.q = part<const T>(0, q, q), job.k = part<const T>(1, q, k), job.v = part<const T>(2, q, v);
    job.y = whole<T>(y), job.log_sum_exp = log_sum_exp.data<Wide<T>>();
    return job;
  }
};

struct AttentionInputs : Definition {
  Size rows = kRowCount, columns = kChannelCount, boundaries{1};
  AttentionShape shape{input("q", floats(), {rows, columns}),
                       optional("k", floats()),
                       optional("v", floats()),
                       optional("order", kInt32),
                       input("starts", kInt32, {boundaries}),
                       integer("heads", {1, AttentionShape::kMaxHeads}),
                       integer("patch", kPositive, kNoPatches),
                       real("scale"),
                       flag("exact")};
};

template <class Inputs>
struct AttentionForward : Inputs {
  Output y = this->output("y"), log_sum_exp = this->output("log_sum_exp");

  Unit infer() {
    const AttentionShape& shape = this->shape;
    const Unit unit = shape.checked_unit(*this);
    y.make(unit.dtype, {shape.q[0], shape.channels()}), log_sum_exp.make(wide(unit.dtype), {shape.q[0], shape.heads});
    return unit;
  }

  template <class T, int Size, bool Exact>
  void run(Context& ctx) {
    attend<Size, Exact>(ctx, this->shape.template job<T>(y, log_sum_exp));
  }
};

struct AttentionOp : AttentionForward<AttentionInputs> {
  static constexpr const char* kName = "attention";
};

// The form that files of format 1 may have, for rows that are in order.
struct PatchInputs : Definition {
  Size rows = kRowCount, columns = kChannelCount, boundaries{1};
  AttentionShape shape{input("qkv", floats(), {rows, columns}),
                       {},
                       {},
                       {},
                       input("starts", kInt32, {boundaries}),
                       integer("heads", {1, AttentionShape::kMaxHeads}),
                       integer("patch", kPositive),
                       real("scale"),
                       true};
};

struct PatchAttentionOp : AttentionForward<PatchInputs> {
  static constexpr const char* kName = "patch_attention";
};

struct AttentionGradOp : AttentionInputs {
  static constexpr const char* kName = "attention_grad";
  Tensor y = input("y", shape.q.dtype(), {rows, shape.channels()});
  Tensor log_sum_exp = input("log_sum_exp", wide(shape.q.dtype()), {rows, shape.heads});
  Tensor dy = input("dy", shape.q.dtype(), {rows, shape.channels()});
  Output dq = output("dq"), dk = output("dk"), dv = output("dv");

  Unit infer() {
    return dq.make_like(shape.q), dk.make_like(shape.k), dv.make_like(shape.v), shape.checked_unit(*this);
  }

  template <class T, int Size, bool Exact>
  void run(Context& ctx) {
    Attention<T> job = shape.job<T>(y, log_sum_exp);
    job.dy = shape.whole<const T>(dy);
    job.dq = shape.part<T>(0, dq, dq), job.dk = shape.part<T>(1, dq, dk), job.dv = shape.part<T>(2, dq, dv);
    attention_grad<Size, Exact>(ctx, job);
  }
};

JS_OPERATIONS(usual_heads, AttentionOp, PatchAttentionOp, AttentionGradOp)

}  // namespace jsparse
