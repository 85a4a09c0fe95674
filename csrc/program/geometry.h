// Which rows meet: sets of sites, the tables between them, and the rows of each item.
//
// Kernels trust row numbers. All of them are made here, so no Program can hand a kernel a wrong one.
//
// A set or a map with a `live` count is padded to a capacity, for program/replay.h: see core/rows.h.
#pragma once

#include <optional>

#include "conv/tap_groups.h"
#include "program/window.h"

namespace jsparse::program {

// Each of the `count` groups has the rows order[starts[g] .. starts[g + 1]). The first column of `indices` is each
// row's group. Groups are the items of a batch, or the voxels of some points.
struct Groups {
  Buffer indices, order, starts;
  int64_t count = 0;
};

// entries[k][i] is the source row that target row i reads through tap k, or -1.
class RowMap {
 public:
  const Buffer entries;
  const int64_t sources;

  RowMap(Buffer entries, int64_t sources, Taps taps = {}, Buffer live_sources = {}, Buffer live_targets = {})
      : entries(entries), sources(sources), taps_(taps), live_sources_(live_sources), live_targets_(live_targets) {}

  int64_t targets() const { return entries.shape[1]; }

  RowMap inverse(const Device& device) const {
    return {run(device, "invert", {entries, sources})[0], targets(), taps_, live_targets_, live_sources_};
  }

  const Buffers& pairs(const Device& device) {
    if (pairs_.empty()) pairs_ = run(device, "pairs", {entries});
    return pairs_;
  }

  // What the device's convolution kernel walks.
  const Buffers& plan(const Device& device) {
    if (!device.is_gpu()) return pairs(device);
    if (!tiles_.empty()) return tiles_;
    const Buffer groups =
        constant(device, {taps_.size}, {taps_.volume()}, [&] { return tap_groups(taps_.size, taps_.axes()); });
    return tiles_ = run(device, "tiles", {entries, groups, live_targets_});
  }

 private:
  Taps taps_;
  Buffer live_sources_, live_targets_;
  Buffers pairs_, tiles_;
};

// See sites/survey.h.
struct Survey {
  Box box;
  int64_t repeated_row = -1, off_grid_row = -1;
  bool grouped = true;
  Buffer slots;

  Survey(const Device& device, const Buffer& sites, const Numbers& stride, bool repeats)
      : box(Box::of_nothing(sites.shape[1])) {
    if (!sites.rows()) return;
    const Buffers made = run(device, "survey", {sites, stride, repeats});
    *this = Survey(downloaded(device, made[0], made[0].numel()), sites.shape[1]);
    slots = made[1];
  }

  template <class Report>
  Survey(const Report& report, int width) : box(Box::of_nothing(width)) {
    for (int c = 0; c < width; ++c)
      box.low[c] = int64_t(INT32_MAX) - uint32_t(report[c]),
      box.high[c] = int64_t(INT32_MIN) + uint32_t(report[width + c]);
    repeated_row = report[2 * width] - 1, off_grid_row = report[2 * width + 1] - 1, grouped = !report[2 * width + 2];
  }

  // A bad position leaves a mark in the batch column: see sites/site.h.
  void check_items() const {
    constexpr int64_t kNotFinite = INT32_MIN, kOutOfRange = kNotFinite + 1;
    if (box.low[0] == kNotFinite) JS_REFUSE("positions must be finite, got NaN or infinity: drop those points first");
    if (box.low[0] == kOutOfRange)
      JS_REFUSE("coordinates out of range: voxel indices must fit int32. Centre the points, or use larger voxels.");
    if (box.low[0] < 0)
      JS_REFUSE("batch indices can't be negative, got %lld. Columns are batch, x, y, z in that order.",
                (long long)box.low[0]);
  }
};

// A search for sites that is queued. If there can be none, it has no `count`.
struct Search {
  Box around;
  Numbers step, bounds;
  int64_t items;
  Buffer count = {}, keys = {};
};

class Sites {
 public:
  static constexpr int64_t kMostItems = 1 << 24;
  const Buffer indices;
  const Numbers stride;
  const int64_t items;
  Numbers bounds;  // the cells of a dense grid that holds them all, if there is one

  // Checks a caller's sites, with one wait. A `batch_size` of zero is one more than the last item.
  static Sites checked(const Device& device, const Buffer& given, const Numbers& stride, const Numbers& bounds,
                       int64_t batch_size) {
    const Buffer sites = with_batch_column(device, given, stride.size());
    const Survey survey(device, sites, stride, true);
    const auto site = [&](int64_t row) {
      return listed(downloaded(device, sites, sites.shape[1], row * sites.shape[1]));
    };
    const Box& box = survey.box;
    survey.check_items();
    if (survey.repeated_row >= 0)
      JS_REFUSE("sites must be unique, but [%s] has a duplicate", site(survey.repeated_row).c_str());
    if (survey.off_grid_row >= 0)
      JS_REFUSE("coordinates must be multiples of the stride (%s), got [%s]. They stay in the finest units.",
                listed(stride).c_str(), site(survey.off_grid_row).c_str());
    if (batch_size && box.high[0] >= batch_size)
      JS_REFUSE("batch_size is %lld, but the indices have item %lld", (long long)batch_size, (long long)box.high[0]);
    for (size_t axis = 0; axis < bounds.size(); ++axis)
      if (box.low[axis + 1] < 0 || box.high[axis + 1] >= bounds[axis] * stride[axis])
        JS_REFUSE("sites from (%s) to (%s) don't fit the bounds (%s) at stride (%s)", listed(box.low, 1).c_str(),
                  listed(box.high, 1).c_str(), listed(bounds).c_str(), listed(stride).c_str());
    Sites made(sites, stride, batch_size ? batch_size : box.high[0] + 1, box);
    made.grouped_ = survey.grouped, made.slots_ = survey.slots, made.measured_ = true, made.bounds = bounds;
    return made;
  }

  // Takes padded sites on trust, and to lie in the box `around`. The caller checks the survey's `report` later.
  static Sites assumed(const Device& device, const Buffer& given, const Buffer& live, const Numbers& stride,
                       const Box& around, Buffer& report) {
    Sites made = padded(with_batch_column(device, given, stride.size()), live, stride, around);
    const Buffers survey = run(device, "survey", {made.indices, stride, true, live});
    return report = survey[0], made.slots_ = survey[1], made;
  }

  // A padded copy of a set that has been checked, and that lies in the box `around`.
  static Sites padded(const Buffer& indices, const Buffer& live, const Numbers& stride, const Box& around) {
    Sites made(indices, stride, 0, around);
    return made.live_ = live, made.measured_ = true, made;
  }

  // The first `rows` of a search's sites. They are `padded` if that isn't known to be its count.
  static Sites found(const Device& device, const Search& search, int64_t rows, bool padded = false) {
    const int width = search.around.low.size();
    Sites made = [&]() -> Sites {
      if (!search.count.dtype) return {int32_layout({0, width}), search.step, search.items, Box::of_nothing(width)};
      const KeyLayout keys(search.around, search.step);
      const Buffer sites = run(device, "unpack_sites", {search.keys, rows, keys.low, keys.step, keys.bits})[0];
      return {sites, search.step, search.items, search.around};
    }();
    if (padded) made.live_ = search.count, made.measured_ = true;
    return made.bounds = search.bounds, made;
  }

  // A copy without the padding.
  Sites trimmed(const Device& device, int64_t rows, int64_t batch_size, bool grouped) const {
    Sites made(copied(device, indices.viewed({rows, axes() + 1})), stride, batch_size, box_);
    return made.grouped_ = grouped, made.bounds = bounds, made;
  }

  // The sorted voxels of some points, with two waits. `points` gets those of each voxel, and `first` the first of each.
  static Sites of_points(const Device& device, const Buffer& positions, const std::vector<double>& voxel_size,
                         Groups& points, Buffer& first) {
    const Numbers ones(voxel_size.size(), 1);
    const Buffer sites = run(device, "to_sites", {positions, voxel_size})[0];
    const Survey survey(device, sites, ones, false);
    survey.check_items();
    if (!sites.rows()) {
      points = {sites.viewed({0, 1}), sites.viewed({0}), uploaded(device, {0}, {1})}, first = sites.viewed({1, 0});
      return {sites, ones, 0, survey.box};
    }
    const KeyLayout keys(survey.box, ones);
    const Buffers groups = run(device, "group_points", {sites, keys.low, keys.step, keys.bits});
    points = {groups[3].viewed({sites.rows(), 1}), groups[1], groups[2], downloaded(device, groups[0], 1)[0]};
    const Buffers voxels =
        run(device, "describe_voxels", {points.order, points.starts, points.count, sites, sites.shape[1]});
    first = voxels[1].viewed({1, points.count});
    return {voxels[0], ones, survey.box.high[0] + 1, survey.box};
  }

  int axes() const { return stride.size(); }

  const Box& known_box() const { return box_; }

  // For the output sites of a strided or generative layer: see Box::coarsened.
  Search search(const Device& device, const Numbers& step, const Taps& reach, const Numbers& cells) {
    return begun(device, {box(device).coarsened(step, reach, cells), step, cells, items}, indices, reach, live_);
  }

  // The sites at which a mask is set, with one wait. `rows` gets their rows.
  Sites subset(const Device& device, const Buffer& mask, Buffer& rows) const {
    if (mask.rows() != indices.rows())
      JS_REFUSE("a mask needs an entry for each of %lld rows", (long long)indices.rows());
    const Buffers selected = run(device, "select_rows", {mask});
    rows = selected[1].viewed({1, downloaded(device, selected[0], 1)[0]});
    Sites made(run(device, "take_rows", {indices, rows})[0], stride, items, box_);
    return made.grouped_ = grouped_, made.bounds = bounds, made;
  }

  // The sorted sites of both, with one wait.
  Sites united(const Device& device, Sites& other) {
    if (stride != other.stride) JS_REFUSE("can't unite sites of different strides");
    Box around = indices.rows() ? box(device) : other.box(device);
    if (other.indices.rows()) around.include(other.box(device));
    const Buffer both = allocated(device, indices.viewed({indices.rows() + other.indices.rows(), axes() + 1}));
    device.copy(both.data, indices.data, indices.bytes());
    device.copy(static_cast<char*>(both.data) + indices.bytes(), other.indices.data, other.indices.bytes());
    const Search search = begun(device, {around, stride, {}, greater(items, other.items)}, both, {}, {});
    Sites made = found(device, search, search.count.dtype ? downloaded(device, search.count, 1)[0] : 0);
    for (size_t axis = 0; axis < lesser(bounds.size(), other.bounds.size()); ++axis)
      made.bounds.push_back(greater(bounds[axis], other.bounds[axis]));
    return made;
  }

  // The row of this set at each of the `centres`, if those are the same sites. This waits once.
  std::optional<RowMap> matched(const Device& device, const Sites& centres) {
    if (indices.rows() != centres.indices.rows()) return {};
    const Numbers ones(axes(), 1);
    const RowMap rows = map_onto(device, centres, {ones, Numbers(axes(), 0), ones});
    const Numbers found = downloaded(device, rows.entries, indices.rows());
    return std::count(found.begin(), found.end(), -1) ? std::nullopt : std::optional(rows);
  }

  // The rows of this set in the window around each of the `centres`.
  RowMap map_onto(const Device& device, const Sites& centres, const Taps& taps) {
    const int64_t targets = centres.indices.rows();
    Buffer entries;
    if (indices.rows() && targets) {
      const Buffer offsets = constant(device, {taps.size, taps.first, taps.spacing}, {taps.volume(), axes()},
                                      [&] { return taps.offsets(); });
      const bool mirrored = this == &centres && taps.is_mirrored();
      entries =
          run(device, "neighbours", {indices, lookup(device), centres.indices, offsets, mirrored, centres.live_})[0];
    } else {
      entries = allocated(device, int32_layout({taps.volume(), targets}));
      device.fill(entries.data, 0xff, entries.bytes());
    }
    return {entries, indices.rows(), taps, live_, centres.live_};
  }

  const Buffer& lookup(const Device& device) {
    if (!slots_.dtype && indices.rows()) slots_ = run(device, "lookup", {indices, live_})[0];
    return slots_;
  }

  // The rows by item, and within each along a curve that takes the axes in this `order`. With a `depth`, that covers
  // 2^depth cells from the origin.
  RowMap along_curve(const Device& device, const Numbers& order, bool hilbert, const Numbers& depth) {
    if (!depth.empty()) {
      check_depth(device, depth[0]);
      return {run(device, "curve_order", {indices, items, stride, order, depth, hilbert, true})[0], indices.rows()};
    }
    const int64_t cells = greater<int64_t>(box(device).span(stride), 1), levels = bit_width(cells - 1);
    if (levels > KeyLayout::kBits / axes())
      JS_REFUSE("the sites span %lld cells, and a curve covers %lld per axis", (long long)cells,
                1LL << KeyLayout::kBits / axes());
    return {run(device, "curve_order", {indices, items, stride, order, levels, hilbert})[0], indices.rows()};
  }

  // The rows in each cell of a grid whose cells are `size` steps wide, and begin `shift` steps before the origin. This
  // waits once.
  Groups by_window(const Device& device, const Numbers& size, const Numbers& shift) {
    if (!indices.rows()) return by_item(device);
    Box around = box(device);
    Numbers step;
    for (int axis = 0; axis < axes(); ++axis) {
      const int64_t width = step.emplace_back(size[axis] * stride[axis]);
      int64_t& low = around.low[axis + 1];
      low -= ((low + shift[axis] % size[axis] * stride[axis]) % width + width) % width;
    }
    const KeyLayout keys(around, step);
    const Buffers groups = run(device, "group_points", {indices, keys.low, keys.step, keys.bits});
    return {groups[3].viewed({indices.rows(), 1}), groups[1], groups[2], downloaded(device, groups[0], 1)[0]};
  }

  const Groups& by_item(const Device& device) {
    if (!by_item_) {
      const Buffers ranges = run(device, "group_items", {indices, items, grouped_});
      by_item_ = {indices, ranges[0], ranges[1], items};
    }
    return *by_item_;
  }

 private:
  // A box that is carried from set to set can only grow. Past this many cells on an axis it is measured again.
  static constexpr int64_t kLooseCells = 1 << 14;

  Sites(Buffer indices, Numbers stride, int64_t items, Box box)
      : indices(indices), stride(stride), items(items), box_(box) {
    if (items > kMostItems)
      JS_REFUSE("the batch has %lld items, and the limit is %lld: number the items from 0", (long long)items,
                (long long)kMostItems);
  }

  static Buffer with_batch_column(const Device& device, const Buffer& given, size_t axes) {
    if (given.rank != 2 || size_t(given.shape[1]) - axes > 1)
      JS_REFUSE("indices need %zu or %zu columns: the batch, which may be left out, and each axis", axes, axes + 1);
    return run(device, "to_sites", {given, Numbers(axes, 1)})[0];
  }

  // Seeks the multiples of the step in the box whose cell, or whose window `reach`, holds one of the `sites`.
  static Search begun(const Device& device, Search search, const Buffer& sites, const Taps& reach, const Buffer& live) {
    if (!sites.rows() || search.around.is_empty()) return search;
    const KeyLayout keys(search.around, search.step);
    const Buffers made =
        run(device, "downsample",
            {sites, keys.low, keys.step, keys.bits, search.around.high, reach.size, reach.first, reach.spacing, live});
    return search.count = made[0], search.keys = made[1], search;
  }

  const Box& box(const Device& device) {
    if (!measured_ && box_.span(stride) - 1 > kLooseCells)
      box_ = Survey(device, indices, Numbers(axes(), 1), false).box, measured_ = true;
    return box_;
  }

  void check_depth(const Device& device, int64_t depth) {
    if (depth > KeyLayout::kBits / axes()) JS_REFUSE("a curve has a depth of up to %d", KeyLayout::kBits / axes());
    const auto fits = [&] {
      bool inside = true;
      for (int axis = 0; axis < axes(); ++axis)
        inside = inside && box_.low[axis + 1] >= 0 && box_.high[axis + 1] / stride[axis] >> depth == 0;
      return inside || !indices.rows();
    };
    if (!fits()) box_ = Survey(device, indices, Numbers(axes(), 1), false).box, measured_ = true;
    if (!fits())
      JS_REFUSE(
          "a curve of depth %lld covers the cells from 0 to %lld, and the sites at stride (%s) reach from (%s) to (%s)",
          (long long)depth, (1LL << depth) - 1, listed(stride).c_str(), listed(box_.low, 1).c_str(),
          listed(box_.high, 1).c_str());
  }

  Box box_;
  bool measured_ = false, grouped_ = true;
  Buffer slots_, live_;
  std::optional<Groups> by_item_;
};

}  // namespace jsparse::program
