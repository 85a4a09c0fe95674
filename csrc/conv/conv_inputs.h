// Parts of signatures that the convolutions and the weight gradient share.
#pragma once

#include "conv/conv.h"
#include "conv/packed.h"
#include "conv/pairs.h"
#include "registry/common.h"
#ifdef __CUDACC__
#include "conv/tiles.cuh"
#endif

namespace jsparse {

constexpr int kTileLength = 128;  // kTileRows, for code that isn't CUDA
constexpr int kMostPackedColumns = 1 << 24;

// The variant says whether float32 stays off the GPU's tensor cores.
inline Unit conv_unit(const Definition& op, Dtype dtype, bool exact) {
  return {dtype, {op.on_gpu() && exact && dtype == kFloat32}};
}

inline Units conv_units(jsparse_device device) {
  Units units = units_of(floats_on(device), {false});
  if (device == JSPARSE_CUDA) units.push_back({kFloat32, {true}});
  return units;
}

// [taps][inputs][outputs], [inputs][outputs], or a dense layer's [inputs][outputs][2 or 3 axes of the kernel]. Inputs
// and outputs are exchanged if it is `transposed`. On the CPU it has the type of the sums.
struct WeightInputs {
  Tensor values;
  bool transposed;

  WeightInputs(Definition& op, Dtype features)
      : values(op.input("weight", op.on_gpu() ? kFloats : wide(features))), transposed(op.flag("transposed")) {}

  WeightInputs(Tensor values, bool transposed) : values(values), transposed(transposed) {}

  bool is_dense() const { return values.rank() > 3; }
  int64_t window(int axis) const { return 2 + axis < values.rank() ? values[2 + axis] : 1; }
  int64_t taps() const { return is_dense() ? window(0) * window(1) * window(2) : values.rank() == 3 ? values[0] : 1; }
  int64_t channels(bool second) const { return values.rank() < 2 ? values[0] : values[(values.rank() == 3) + second]; }
  int64_t inputs() const { return channels(transposed); }
  int64_t outputs() const { return channels(!transposed); }

  void check(const Definition& op, int64_t channels) const {
    op.require(values.rank() >= 2 && values.rank() <= 5 && values.numel(), "a weight of 2 to 5 axes with values");
    op.require(taps() <= kMaxTaps && outputs() <= INT32_MAX, "a weight of up to 32768 taps and 2^31 - 1 outputs");
    op.require(inputs() == channels, "a weight for the channels of x");
  }

  // In words of int32.
  int64_t packed_size(const Definition& op, Dtype features) const {
    op.require(outputs() <= kMostPackedColumns, "a weight of up to 2^24 outputs on a GPU");
    return PackedLayout(taps(), inputs(), outputs(), facts_of(features).bytes).bytes() / sizeof(int32_t);
  }

  void check_packed(const Definition& op, const Tensor& packed, Dtype features) const {
    if (const int64_t size = op.on_gpu() ? packed_size(op, features) : 0; packed)
      op.expect("packed", packed, kInt32, {size}, JSPARSE_ALIGNMENT);
  }

  Weights view(Param param, bool flipped) const {
    Weights weights{param, int(taps()), int(inputs()), int(outputs()), transposed, flipped};
    for (int axis = 0; is_dense() && axis < 3; ++axis) weights.window[axis] = window(axis);
    return weights;
  }
};

// `lists` are the outputs of "pairs", or none to join each row to itself.
inline void check_pairs(const Definition& op, const Tensors& lists, int64_t taps, int sources, int targets) {
  if (!lists.size) return op.require(taps == 1 && sources == targets, "a map, unless each row meets only itself");
  op.require(lists.size == 2, "the two outputs of `pairs`");
  op.expect("the pairs", lists[0], kInt32, {taps, targets, 2}, JSPARSE_ALIGNMENT);
  op.expect("the pairs' counts", lists[1], kInt32, {taps});
}

// `map` is the outputs of "tiles" on a GPU, and otherwise as above.
inline void check_map(const Definition& op, const Tensors& map, int64_t taps, int sources, int targets) {
  if (!op.on_gpu() || !map.size) return check_pairs(op, map, taps, sources, targets);
  const int64_t tiles = ceil_div(targets, kTileLength);
  op.require(map.size == 3, "the three outputs of `tiles`");
  op.expect("the tiles' targets", map[0], kInt32, {tiles, kTileLength});
  op.expect("the tiles' steps", map[1], kInt32, {tiles, taps + 1});
  op.expect("the tiles' sources", map[2], kInt32, {tiles, taps, kTileLength});
}

inline PairLists pair_lists(const Tensors& lists, int taps, int targets) {
  return {lists[0].data<int>(), lists[1].data<int>(), taps, targets};
}

#ifdef __CUDACC__
inline Tiles tiles_of(const Tensors& map, int taps, int targets) {
  static_assert(kTileLength == kTileRows);
  return {map[0].data<int>(), map[1].data<int>(), map[2].data<int>(), taps, targets};
}
#endif

}  // namespace jsparse
