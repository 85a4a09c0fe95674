// Making sites, checking them, and finding their neighbours.
#include "sites/neighbours.h"
#include "sites/site_inputs.h"
#include "sites/survey.h"

namespace jsparse {

constexpr int64_t kSlotsPerSite = 4;

// floor(positions / voxel_size), with a batch column. A bad position leaves a mark there for the survey.
struct ToSitesOp : Definition {
  static constexpr const char* kName = "to_sites";
  Size rows, columns;
  Tensor positions = input("positions", kAnyDtype, {rows, columns});
  NumberList voxel_size = reals("voxel_size", {0}, -1);
  Output sites = output("sites");

  Unit infer() {
    const int width = voxel_size.size + 1;
    require(width >= kSiteWidth.least && width <= kSiteWidth.most, "1 to 4 voxel sizes");
    require(columns == width || columns == width - 1, "a column for each voxel size, after an optional batch");
    sites.make(kInt32, {rows, width});
    return {Dtype::kNone, {width}};
  }

  template <int W>
  void run(Context& ctx) {
    with_numbers(positions, [&](auto numbers) {
      to_sites<W>(ctx, numbers, rows, columns, voxel_size.array<W - 1, double>(), sites.data<int>());
    });
  }
};

// The report of sites/survey.h. Looking for `repeats` also builds the lookup table.
struct SurveyOp : OnSites {
  static constexpr const char* kName = "survey";
  NumberList stride = integers("stride", kPositive, width - 1);
  bool repeats = flag("repeats");
  LiveInput live{*this};
  Output report = output("report"), slots = output("slots");

  Unit infer() {
    report.make(kInt32, {2 * width + 3});
    if (repeats) slots.make(kInt32, {kSlotsPerSite * rows});
    return unit_of_width();
  }

  template <int W>
  void run(Context& ctx) {
    survey<W>(ctx, {sites.data(), rows, slots.data(), slots.numel()}, live.of(rows), stride.array<W - 1>(),
              report.data());
  }
};

struct LookupOp : OnSites {
  static constexpr const char* kName = "lookup";
  LiveInput live{*this};
  Output slots = output("slots");

  Unit infer() { return slots.make(kInt32, {kSlotsPerSite * rows}), unit_of_width(); }

  template <int W>
  void run(Context& ctx) {
    build_lookup<W>(ctx, {sites.data(), rows, slots.data(), slots.numel()}, live.of(rows));
  }
};

// table[k][i] is the row of `sites` at centre i plus offset k, or -1.
struct NeighboursOp : OnSites {
  static constexpr const char* kName = "neighbours";
  Size targets = kRowCount, taps = kTapCount;
  Tensor slots = input("slots", kInt32, {kSlotsPerSite * rows});
  Tensor centres = input("centres", kInt32, {targets, width}, JSPARSE_ALIGNMENT);
  Tensor offsets = input("offsets", kInt32, {taps, width - 1});
  bool mirrored = flag("mirrored");
  LiveInput live{*this};  // of the centres
  Output table = output("table");

  Unit infer() {
    require(rows || !targets, "at least one site to search");
    require(!mirrored || targets == rows, "the sites themselves as centres, if it is mirrored");
    table.make(kInt32, {taps, targets});
    return unit_of_width();
  }

  template <int W>
  void run(Context& ctx) {
    neighbours<W>(ctx, {sites.data(), rows, slots.data(), slots.numel()}, centres.data<int>(), live.of(targets),
                  offsets.data<int>(), taps, mirrored, table.data<int>());
  }
};

JS_OPERATIONS(unit_per_width, ToSitesOp, SurveyOp, LookupOp, NeighboursOp)

}  // namespace jsparse
