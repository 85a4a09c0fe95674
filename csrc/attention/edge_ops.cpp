// Attention and reductions over the edges of a graph, on the lists that `group_edges` makes.
#include "attention/edge_attention.h"
#include "attention/edge_reduce.h"
#include "registry/common.h"

namespace jsparse {

// The first three results of `group_edges`, as one argument.
struct EdgeListInput {
  Tensors parts;

  EdgeListInput(Definition& op, const char* name) : parts(op.inputs(name, kInt32)) {}

  int64_t count() const { return parts[0].numel(); }

  void check(const Definition& op, int64_t lists) const {
    op.require(parts.size == 3 && parts[1].numel() == parts[2].numel(),
               "the ends, neighbours and edge ids of its lists");
    op.require(count() == lists, "a list of edges for each row");
    op.require(lists <= kMaxRows && parts[1].numel() <= kMaxRows, "fewer than 2^29 vertices and edges");
  }

  EdgeLists among(int others) const {
    return {parts[0].data<int>(), parts[1].data<int>(),  parts[2].data<int>(),
            int(count()),         int(parts[1].numel()), others};
  }
};

struct EdgeAttentionInputs : Definition {
  static constexpr int kMaxHeads = 65535;
  Size targets, sources, channels = kChannelCount;
  Tensor q = input("q", floats(), {targets, channels});
  Tensor k = input("k", q.dtype(), {sources, channels});
  Tensor v = input("v", q.dtype(), {sources, channels});
  EdgeListInput incoming{*this, "incoming"};
  int heads = integer("heads", {1, kMaxHeads});
  double scale = real("scale");

  Unit checked_unit() const {
    require(channels % heads == 0 && channels / heads <= kMaxEdgeHeadSize, "channels in heads of up to 256");
    return incoming.check(*this, targets), q.dtype();
  }

  template <class T>
  EdgeAttention<T> arrays(const Tensor& log_sum_exp) const {
    return {
        q.data<T>(), k.data<T>(), v.data<T>(), heads, channels / heads, Wide<T>(scale), log_sum_exp.data<Wide<T>>()};
  }
};

struct EdgeAttentionOp : EdgeAttentionInputs {
  static constexpr const char* kName = "edge_attention";
  Output y = output("y"), log_sum_exp = output("log_sum_exp");

  Unit infer() { return y.make_like(q), log_sum_exp.make(wide(q.dtype()), {targets, heads}), checked_unit(); }

  template <class T>
  void run(Context& ctx) {
    attend_edges(ctx, arrays<T>(log_sum_exp), incoming.among(sources), y.data<T>());
  }
};

struct EdgeAttentionGradOp : EdgeAttentionInputs {
  static constexpr const char* kName = "edge_attention_grad";
  EdgeListInput outgoing{*this, "outgoing"};
  Tensor y = input("y", q.dtype(), {targets, channels});
  Tensor log_sum_exp = input("log_sum_exp", wide(q.dtype()), {targets, heads});
  Tensor dy = input("dy", q.dtype(), {targets, channels});
  Output dq = output("dq"), dk = output("dk"), dv = output("dv");

  Unit infer() {
    return outgoing.check(*this, sources), dq.make_like(q), dk.make_like(k), dv.make_like(v), checked_unit();
  }

  template <class T>
  void run(Context& ctx) {
    edge_attention_grad<T>(ctx, arrays<T>(log_sum_exp), incoming.among(sources), outgoing.among(targets), y.data<T>(),
                           dy.data<T>(), dq.data<T>(), dk.data<T>(), dv.data<T>());
  }
};

// Only a maximum has `winners`: the edge that each value came by, or -1.
struct EdgeReduceOp : Definition {
  static constexpr const char* kName = "edge_reduce";
  Size sources, channels = kChannelCount;
  Tensor x = input("x", floats(), {sources, channels});
  EdgeListInput incoming{*this, "incoming"};
  Pooling kind = choice("kind", Pooling::kMax);
  Output y = output("y"), winners = output("winners");

  Unit infer() {
    incoming.check(*this, incoming.count());
    if (kind == Pooling::kMax) winners.make(kInt32, {incoming.count(), channels});
    return y.make(x.dtype(), {incoming.count(), channels}), x.dtype();
  }

  template <class T>
  void run(Context& ctx) {
    reduce_edges<T>(ctx, incoming.among(sources), channels, kind, x.data<T>(), y.data<T>(), winners.data<int>());
  }
};

struct EdgeReduceGradOp : Definition {
  static constexpr const char* kName = "edge_reduce_grad";
  Size targets, channels = kChannelCount;
  Tensor dy = input("dy", floats(), {targets, channels});
  EdgeListInput incoming{*this, "incoming"}, outgoing{*this, "outgoing"};
  Pooling kind = choice("kind", Pooling::kMax);
  Tensor winners = optional("winners", kInt32, {targets, channels});
  Output dx = output("dx");

  Unit infer() {
    incoming.check(*this, targets), outgoing.check(*this, outgoing.count());
    require(kind != Pooling::kMax || winners, "the winners of a maximum");
    return dx.make(dy.dtype(), {outgoing.count(), channels}), dy.dtype();
  }

  template <class T>
  void run(Context& ctx) {
    reduce_edges_grad<T>(ctx, incoming.among(outgoing.count()), outgoing.among(targets), channels, kind, dy.data<T>(),
                         winners.data<int>(), dx.data<T>());
  }
};

JS_OPERATIONS(unit_per_float, EdgeAttentionOp, EdgeAttentionGradOp, EdgeReduceOp, EdgeReduceGradOp)

}  // namespace jsparse
