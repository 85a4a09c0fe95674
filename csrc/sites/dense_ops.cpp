// Values between rows and dense arrays [items][channels][size 0][size 1]...
#include "sites/dense.h"
#include "sites/site_inputs.h"

namespace jsparse {

// See Grid. Each list has `axes` numbers, or if that is negative as many as `origin`.
struct GridInputs {
  NumberList origin, step, size;

  GridInputs(Definition& op, int axes)
      : origin(op.integers("origin", kAnyInt, axes)),
        step(op.integers("step", kPositive, origin.size)),
        size(op.integers("size", kCount, origin.size)) {}

  template <class Width>
  auto get(Width, int channels) const {
    constexpr int W = Width::value;
    return Grid<W>{origin.array<W - 1>(), step.array<W - 1>(), size.array<W - 1>(), channels};
  }
};

struct ToDenseOp : OnSites {
  static constexpr const char* kName = "to_dense";
  Size channels;
  Tensor values = input("values", kAnyDtype, {rows, channels});
  int items = integer("items", kCount);
  GridInputs grid{*this, width - 1};
  Output dense = output("dense");

  Unit infer() {
    int64_t shape[JSPARSE_MAX_RANK] = {items, channels};
    std::copy_n(grid.size.numbers, width - 1, shape + 2);
    require(!rows || (items && !std::count(shape + 2, shape + width + 1, 0)), "a cell for each site");
    return dense.make(values.dtype(), shape, width + 1), Unit();
  }

  void run(Context& ctx) {
    with_width(width, [&](auto w) {
      with_bits(values.dtype(), [&](auto tag) {
        using T = typename decltype(tag)::Type;
        to_dense(ctx, grid.get(w, channels), sites.data<int>(), rows, values.data<T>(), items, dense.data<T>());
      });
    });
  }
};

struct FromDenseOp : OnSites {
  static constexpr const char* kName = "from_dense";
  Tensor dense = input("dense", kAnyDtype);
  GridInputs grid{*this, width - 1};
  Output values = output("values");

  Unit infer() {
    require(dense.rank() == width + 1 && dense[1] <= INT32_MAX, "a dense array with an axis for each of the sites'");
    for (int axis = 0; axis < width - 1; ++axis) require(dense[axis + 2] == grid.size[axis], "the dense array's size");
    require(!rows || !dense[1] || dense.numel(), "a cell for each site");
    return values.make(dense.dtype(), {rows, dense[1]}), Unit();
  }

  void run(Context& ctx) {
    with_width(width, [&](auto w) {
      with_bits(dense.dtype(), [&](auto tag) {
        using T = typename decltype(tag)::Type;
        from_dense(ctx, grid.get(w, dense[1]), sites.data<int>(), rows, dense.data<T>(), values.data<T>());
      });
    });
  }
};

// Marks the cells of all items in which some channel isn't zero.
struct FindOccupiedOp : Definition {
  static constexpr const char* kName = "find_occupied";
  Tensor dense = input("dense", kAnyDtype);
  Output occupied = output("occupied");

  int64_t volume() const {
    int64_t cells = 1;
    for (int axis = 2; axis < dense.rank(); ++axis) cells *= dense[axis];
    return cells;
  }

  Unit infer() {
    require(dense.rank() > 2 && dense[1] <= INT32_MAX, "a dense array with items, channels and cells");
    return occupied.make(kBool, {dense[0] * volume()}), Unit();
  }

  void run(Context& ctx) {
    with_numbers(dense,
                 [&](auto given) { find_occupied(ctx, given, dense[0], dense[1], volume(), occupied.data<bool>()); });
  }
};

struct SitesOfCellsOp : Definition {
  static constexpr const char* kName = "sites_of_cells";
  Size rows;
  Tensor cells = input("cells", kInt32, {1, rows});
  GridInputs grid{*this, -1};
  Output sites = output("sites");

  Unit infer() {
    const int axes = grid.size.size;
    require(axes >= 1 && axes < kSiteWidth.most, "a grid of 1 to 4 axes");
    require(!rows || !std::count(grid.size.numbers, grid.size.numbers + axes, 0), "a grid with cells");
    return sites.make(kInt32, {rows, axes + 1}), Unit();
  }

  void run(Context& ctx) {
    with_width(sites[1],
               [&](auto w) { sites_of_cells(ctx, grid.get(w, 1), cells.data<int>(), rows, sites.data<int>()); });
  }
};

JS_OPERATIONS(one_unit, ToDenseOp, FromDenseOp, FindOccupiedOp, SitesOfCellsOp)

}  // namespace jsparse
