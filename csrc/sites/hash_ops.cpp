// The public hashing functions.
#include "registry/common.h"
#include "sites/hash.h"

namespace jsparse {

// hashes[k][i] is that of site i plus offset k. Without offsets there is one row.
struct SphashOp : Definition {
  static constexpr const char* kName = "sphash";
  Size rows, taps;
  Tensor sites = input("sites", kInt32, {rows, 4}), offsets = optional("offsets", kInt32, {taps, 3});
  Output hashes = output("hashes");

  Unit infer() { return hashes.make(kInt64, {offsets ? taps.value : 1, rows}), Unit(); }
  void run(Context& ctx) { sphash(ctx, sites.data<int>(), rows, offsets.data<int>(), hashes[0], hashes.data()); }
};

struct SpqueryOp : Definition {
  static constexpr const char* kName = "spquery";
  Size known = kRowCount;
  Tensor queries = input("queries", kInt64), references = input("references", kInt64, {known});
  Output rows = output("rows");

  Unit infer() { return rows.make_like(queries, kInt32), Unit(); }
  void run(Context& ctx) { spquery(ctx, queries.data(), queries.numel(), references.data(), known, rows.data<int>()); }
};

struct SpcountOp : Definition {
  static constexpr const char* kName = "spcount";
  Tensor rows = input("rows", kInt32 | kInt64);
  int bins = integer("bins", kCount);
  Output counts = output("counts");

  Unit infer() { return counts.make(kInt32, {bins}), Unit(); }

  void run(Context& ctx) {
    with_type<int, int64_t>(rows.dtype(), {kInt32, kInt64}, [&](auto tag) {
      spcount(ctx, rows.data<typename decltype(tag)::Type>(), rows.numel(), counts.data<int>(), bins);
    });
  }
};

JS_OPERATIONS(one_unit, SphashOp, SpqueryOp, SpcountOp)

}  // namespace jsparse
