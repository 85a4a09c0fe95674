// Convolution on the CPU. See conv/conv.h.
//
// For each tap, a task takes the pairs that end in its block of rows, so no product is wasted, and hands their row
// pointers to the micro-kernel.
#pragma once

#include "conv/conv.h"
#include "conv/narrow_conv_cpu.h"
#include "conv/row_blocks_cpu.h"
#include "core/microkernel_cpu.h"

namespace jsparse {

// Finishes and stores a row of sums.
template <class T, bool Gelu = false>
class RowEpilogue {
 public:
  using A = Wide<T>;

  RowEpilogue(Context& ctx, const Epilogue<T>& epilogue, int outputs, T* y)
      : scale_(ctx.scratch<A>(int64_t(2) * outputs)),
        residual_(epilogue.residual),
        y_(y),
        slope_(epilogue.slope),
        outputs_(outputs) {
    for (int c = 0; c < outputs; ++c) epilogue.of_channel(c, scale_[c], (scale_ + outputs)[c]);
  }

  void operator()(int64_t row, const A* sums) const {
    const int outputs = outputs_;
    const A *scale = scale_, *shift = scale + outputs, slope = slope_;
    T* __restrict__ y = y_ + row * outputs;
    const auto activated = [slope](A value) JS_INLINED {
      return T(Gelu ? epilogue_gelu(activate(value, slope)) : activate(value, slope));
    };
    if (const T* residual = residual_ ? residual_ + row * outputs : nullptr)
      for (int c = 0; c < outputs; ++c) y[c] = activated(sums[c] * scale[c] + shift[c] + A(residual[c]));
    else
      for (int c = 0; c < outputs; ++c) y[c] = activated(sums[c] * scale[c] + shift[c]);
  }

 private:
  A* scale_;  // and then the shifts
  const T* residual_;
  T* y_;
  A slope_;
  int outputs_;
};

template <class T, class P>
class CpuConv {
 public:
  CpuConv(Context& ctx, const T* x, const Weights& weights)
      : x_(x),
        inputs_(weights.inputs),
        panels_(ceil_div(weights.outputs, P::kWidth)),
        width_(panels_ * P::kWidth),
        packed_(line_scratch<T>(ctx, int64_t(weights.taps) * inputs_ * width_)) {
    run_tasks(int64_t(weights.taps) * panels_, [&](int64_t task) { pack(weights, task / panels_, task % panels_); });
  }

  template <class StoreRow>
  void run(Context& ctx, const PairLists& lists, StoreRow store_row) const {
    sum_blocks<T>(ctx, lists, width_, [&](const TapBlock<T>& block) { add_tap(block); }, store_row);
  }

 private:
  // Weights are packed as [tap][panel][input channel][panel width].
  T* panel_of(int tap, int panel) const { return packed_ + (int64_t(tap) * panels_ + panel) * inputs_ * P::kWidth; }

  void pack(const Weights& weights, int tap, int panel) const {
    T* to = panel_of(tap, panel);
    const int first = panel * P::kWidth, width = lesser(P::kWidth, weights.outputs - first);
    const int64_t step = weights.output_step();
    const int64_t input_step = weights.input_step();
    const T* from = static_cast<const T*>(weights.values.data) + weights.index(tap, 0, first);
    for (int input = 0; input < inputs_; ++input, to += P::kWidth, from += input_step) {
      if (width == P::kWidth && step == 1) {
        memcpy(to, from, P::kWidth * sizeof(T));
        continue;
      }
      for (int c = 0; c < width; ++c) to[c] = from[c * step];
      std::fill(to + width, to + P::kWidth, T(0));
    }
  }

  template <int Rows>
  JS_INLINE void add_pairs(const TapBlock<T>& block, int at, int panel) const {
    const T* a[Rows];
    T* c[Rows];
    for (int r = 0; r < Rows; ++r)
      a[r] = x_ + block.source(at + r) * inputs_, c[r] = block.sums_of(at + r) + panel * P::kWidth;
    multiply<T, Rows, P::kVectors>(a, panel_of(block.tap, panel), inputs_, c);
  }

  void add_tap(const TapBlock<T> block) const {
    constexpr int kRows = P::kRows, kBatch = 16 * kRows;
    for (int batch = block.begin; batch < block.end; batch += kBatch)
      for (int panel = 0; panel < panels_; ++panel)
        in_runs<kRows>(batch, lesser(block.end, batch + kBatch), [&](auto rows, int at) JS_INLINED {
          if (panel == 0 && rows == kRows)
            for (int next = at + kRows; next < lesser(block.end, at + 2 * kRows); ++next)
              prefetch_row(x_ + block.source(next) * inputs_, lesser(inputs_, 64));
          add_pairs<rows>(block, at, panel);
        });
  }

  const T* x_;
  int inputs_, panels_, width_;
  T* packed_;
};

// The weights are Wide<T>. A CPU that has products of bfloat16 rounds them to that for such features, as a GPU does.
template <bool Gelu = false, class T>
void conv(Context& ctx, const PairLists& lists, const Features<T>& x, const Weights& weights,
          const Epilogue<T>& epilogue, T* y) {
  if (!lists.stride) return;
  const RowEpilogue<T, Gelu> store_row(ctx, epilogue, weights.outputs, y);
  if constexpr (std::is_same_v<T, bfloat16>) {
#if JS_AMX
    if (AmxDot::is_available()) return narrow_conv<AmxDot, float>(ctx, lists, x, weights, store_row);
#endif
#if JS_BFLOAT16_DOT
    if (Bfloat16Dot::is_available()) return narrow_conv<Bfloat16Dot, float>(ctx, lists, x, weights, store_row);
#endif
    narrow_conv<FloatDot, float>(ctx, lists, x, weights, store_row);
  } else {
    with_panel<T>(weights.outputs, [&](auto panel) {
      CpuConv<T, decltype(panel)>(ctx, x.joined(ctx, weights.inputs).first, weights).run(ctx, lists, store_row);
    });
  }
}

}  // namespace jsparse
