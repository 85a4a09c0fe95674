// From the edges [2, E] of a graph, sources over targets, to a list for each vertex. See attention/edge_lists.h.
#include "attention/edge_lists.h"
#include "registry/common.h"

namespace jsparse {

// What stands at one end of the edges: a row of the array, or each edge's own number.
enum class EdgeEnd { kSource, kTarget, kOwnNumber };

// Makes `list_count` lists by the `own` end, whose neighbours are the `other` end, below `other_count`. `stray` is the
// first edge that is out of range, or -1. If the call is `checked`, it waits for that, and fails if there is one.
struct GroupEdgesOp : Definition {
  static constexpr const char* kName = "group_edges";
  Size count = kRowCount;
  Tensor edges = input("edges", kAnyDtype, {2, count});
  EdgeEnd own = choice("own", EdgeEnd::kOwnNumber), other = choice("other", EdgeEnd::kOwnNumber);
  int list_count = integer("list_count", {0, kMaxRows}), other_count = integer("other_count", {0, kMaxRows});
  bool checked = flag("checked");
  Output ends = output("ends"), neighbours = output("neighbours"), edge_ids = output("edge_ids");
  Output stray = output("stray");

  Unit infer() {
    require(!kFloats.has(edges.dtype()), "edges of integers");
    ends.make(kInt32, {list_count}), neighbours.make(kInt32, {count}), edge_ids.make(kInt32, {count});
    return stray.make(kInt32, {1}), Unit();
  }

  void run(Context& ctx) {
    if (edges.dtype() == kInt32)
      group(ctx, edges.data<const int>());
    else
      group(ctx, AnyNumbers{edges.data(), edges.dtype()});
    if (const int edge = checked ? read_stray(ctx) : -1; edge >= 0)
      fail(JSPARSE_INVALID_ARGUMENT, "edge %d, counting from 0, names a vertex that the features have no row for",
           edge);
  }

  template <class Numbers>
  void group(Context& ctx, Numbers numbers) {
    const auto end_of = [&](EdgeEnd end, int vertices) {
      return EdgeEnds<Numbers>{numbers + (end == EdgeEnd::kTarget ? count.value : 0), end == EdgeEnd::kOwnNumber,
                               vertices};
    };
    group_edges(ctx, end_of(own, list_count), end_of(other, other_count), count, ends.data<int>(),
                neighbours.data<int>(), edge_ids.data<int>(), stray.data<int>());
  }

  int read_stray([[maybe_unused]] Context& ctx) const {
#ifdef __CUDACC__
    // A capture can't wait. It holds this step only for a graph that the model owns, which has run without it before.
    cudaStreamCaptureStatus capture;
    check(cudaStreamIsCapturing(ctx.stream, &capture));
    int edge = -1;
    if (capture != cudaStreamCaptureStatusNone) return edge;
    check(cudaMemcpyAsync(&edge, stray.data(), sizeof(edge), cudaMemcpyDeviceToHost, ctx.stream));
    check(cudaStreamSynchronize(ctx.stream));
    return edge;
#else
    return *stray.data<int>();
#endif
  }
};

JS_OPERATIONS(one_unit, GroupEdgesOp)

}  // namespace jsparse
