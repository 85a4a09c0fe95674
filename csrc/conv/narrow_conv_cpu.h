// Convolution of 8-bit or 16-bit features on the CPU, with the products of core/dot_cpu.h.
//
// It walks the blocks and taps as conv/conv_cpu.h does. The rows of a batch of pairs are first gathered into L1, as
// whole words of the Dot's operands. That also joins the two arrays of a `cat`.
//
// A Dot that takes no negative features multiplies their positive parts, and subtracts the product of the negative
// ones. After a ReLU there are none, and the second pass is left out.
#pragma once

#include "conv/conv.h"
#include "conv/row_blocks_cpu.h"
#include "core/amx_cpu.h"

namespace jsparse {

// The features are T, and the weights are stored as W.
template <class Dot, class P, class T, class W>
class NarrowConv {
 public:
  using Operand = typename Dot::Operand;
  using Sum = typename Dot::Sum;

  NarrowConv(Context& ctx, const Features<T>& x, const Weights& weights)
      : x_(x),
        inputs_(weights.inputs),
        split_(x.rest ? x.split : inputs_),
        depth_(round_up(ceil_div(inputs_, kPerWord), kInBlocks ? BlockDot::kTile : 1)),
        panels_(ceil_div(weights.outputs, P::kWidth)),
        width_(panels_ * P::kWidth),
        batch_(kRows * std::clamp<int64_t>(kBatchBytes / (kRows * depth_ * sizeof(int32_t)), 2, kMostRuns)),
        packed_(line_scratch<uint32_t>(ctx, weights.taps * depth_ * width_)),
        gathered_(ctx, (1 + Dot::kUnsigned) * batch_ * depth_ * kPerWord) {
    run_tasks(int64_t(weights.taps) * panels_, [&](int64_t task) { pack(weights, task / panels_, task % panels_); });
  }

  template <class StoreRow>
  void run(Context& ctx, const PairLists& lists, StoreRow store_row) const {
    const auto add = [&](const TapBlock<Sum>& block) {
      if constexpr (!kInBlocks)
        add_tap(block);
      else if (block.begin < block.end)
        add_blocks(block);
    };
    sum_blocks<Sum>(ctx, lists, width_, add, store_row);
  }

 private:
  static constexpr int kPerWord = sizeof(int32_t) / sizeof(Operand), kRows = P::kRows - Dot::kSpareRows;
  static constexpr bool kInBlocks = std::is_base_of_v<BlockDot, Dot>;
  static constexpr int kBatchBytes = 12 << 10, kMostRuns = kInBlocks ? 4 : 16;

  // Weights are packed as [tap][panel][word of input channels][panel width].
  uint32_t* panel_of(int tap, int panel) const {
    return packed_ + (int64_t(tap) * panels_ + panel) * depth_ * P::kWidth;
  }

  void pack(const Weights& weights, int tap, int panel) const {
    using Bits = std::conditional_t<kPerWord == 4, uint8_t, std::conditional_t<kPerWord == 2, uint16_t, uint32_t>>;
    const int first = panel * P::kWidth, width = lesser(P::kWidth, weights.outputs - first);
    const W* corner = static_cast<const W*>(weights.values.data) + weights.index(tap, 0, first);
    const int64_t input_step = weights.input_step(), output_step = weights.output_step();
    const auto add = [&](uint32_t* __restrict__ to, int input, int columns, int64_t step) {
      const W* from = corner + input * input_step;
      for (int c = 0; c < columns; ++c)
        to[c] |= uint32_t(same_bits<Bits>(Operand(from[c * step]))) << input % kPerWord * 8 * sizeof(Operand);
    };
    std::fill_n(panel_of(tap, panel), depth_ * P::kWidth, 0);
    for (int input = 0; input < inputs_; ++input) {
      uint32_t* to = panel_of(tap, panel) + int64_t(input / kPerWord) * P::kWidth;
      width == P::kWidth&& output_step == 1 ? add(to, input, P::kWidth, 1) : add(to, input, width, output_step);
    }
  }

  // Rows are too short for a call of memcpy.
  static JS_INLINE void copy(const T* __restrict__ from, int64_t count, Operand* __restrict__ to) {
    constexpr int kRun = 16 / sizeof(T);
    int64_t c = 0;
    if constexpr (std::is_same_v<T, Operand>)
      for (; c + kRun <= count; c += kRun) {
        store<kRun>(to + c, load<kRun>(from + c));
        asm("");  // or the compiler makes that call of this loop
      }
    for (; c < count; ++c) to[c] = Operand(from[c]);
  }

  void gather(const TapBlock<Sum> block, int begin, int end, Operand* to) const {
    constexpr int kAhead = 8;
    const int64_t length = depth_ * kPerWord, first = split_, rest = inputs_ - split_;
    const Features<T> x = x_;
    for (int at = begin; at < end; ++at, to += length) {
      const int64_t source = block.source(at), later = block.source(lesser(at + kAhead, block.end - 1));
      if constexpr (kInBlocks)
        std::fill(to + inputs_, to + length, Operand(0.f));
      else
        store<kPerWord>(to + length - kPerWord, Pack<Operand, kPerWord>{});
      prefetch_row(x.first + later * first, first), copy(x.first + source * first, first, to);
      if (rest) prefetch_row(x.rest + later * rest, rest), copy(x.rest + source * rest, rest, to + first);
    }
  }

  template <int Rows>
  JS_INLINE void add_pairs(const TapBlock<Sum>& block, int at, const Operand* rows, int panel, bool subtracts) const {
    Sum* c[Rows];
    for (int r = 0; r < Rows; ++r) c[r] = block.sums_of(at + r) + panel * P::kWidth;
    multiply_words<Dot, Rows, P::kVectors>(rows, panel_of(block.tap, panel), depth_, c, subtracts);
  }

  __attribute__((noinline)) void add_batch(const TapBlock<Sum> block, int begin, int end, const Operand* rows,
                                           bool subtracts) const {
    for (int panel = 0; panel < panels_; ++panel)
      in_runs<kRows>(begin, end, [&](auto count, int at) JS_INLINED {
        add_pairs<count>(block, at, rows + (at - begin) * depth_ * kPerWord, panel, Dot::kUnsigned && subtracts);
      });
  }

  // The last block reads on, into rows whose sums it drops.
  void add_blocks(const TapBlock<Sum> block) const {
    [[maybe_unused]] const typename Dot::Session session;
    Operand* rows = gathered_.mine();
    alignas(64) BlockDot::Block sums;
    for (int begin = block.begin; begin < block.end; begin += batch_) {
      const int end = lesser(block.end, begin + batch_);
      gather(block, begin, end, rows);
      for (int panel = 0; panel < panels_; ++panel)
        for (int at = begin; at < end; at += kRows) {
          Dot::multiply(rows + (at - begin) * depth_ * kPerWord, panel_of(block.tap, panel), depth_, sums);
          for (int r = 0; r < lesser(kRows, end - at); ++r) {
            Sum* __restrict__ to = block.sums_of(at + r) + panel * P::kWidth;
            JS_LANES
            for (int c = 0; c < P::kWidth; ++c) to[c] += sums[r][c];
          }
        }
    }
  }

  void add_tap(const TapBlock<Sum>& block) const {
    Operand* rows = gathered_.mine();
    for (int begin = block.begin; begin < block.end; begin += batch_) {
      const int end = lesser(block.end, begin + batch_);
      gather(block, begin, end, rows);
      if constexpr (Dot::kUnsigned) {
        const int64_t count = (end - begin) * depth_ * kPerWord;
        Operand signs = 0, *__restrict__ negated = rows + count;
        for (int64_t i = 0; i < count; ++i) signs |= rows[i];
        if (signs < 0) {
          for (int64_t i = 0; i < count; ++i)
            negated[i] = Operand(-lesser<Operand>(rows[i], 0)), rows[i] = greater<Operand>(rows[i], 0);
          add_batch(block, begin, end, negated, true);
        }
      }
      add_batch(block, begin, end, rows, false);
    }
  }

  Features<T> x_;
  int inputs_, split_;
  int64_t depth_;  // in words
  int panels_, width_, batch_;
  uint32_t* packed_;
  PerThread<Operand> gathered_;
};

// Calls store_row(row, sums) for each output row.
template <class Dot, class W, class T, class StoreRow>
void narrow_conv(Context& ctx, const PairLists& lists, const Features<T>& x, const Weights& weights,
                 StoreRow store_row) {
  if (!lists.stride) return;
  const auto run = [&](auto panel) {
    NarrowConv<Dot, decltype(panel), T, W>(ctx, x, weights).run(ctx, lists, store_row);
  };
  if constexpr (std::is_base_of_v<BlockDot, Dot>)
    run(BlockDot::Panel{});
  else
    with_panel<typename Dot::Sum>(weights.outputs, run);
}

}  // namespace jsparse
