// Convolution on the CPU. See conv/conv.h.
//
// A task owns a block of output rows whose sums stay in L2. For each tap it takes the pairs that end in the block, so
// no product is wasted, and hands their row pointers to the micro-kernel.
#pragma once

#include "conv/conv.h"
#include "conv/pairs.h"
#include "conv/row_blocks_cpu.h"
#include "core/microkernel_cpu.h"
#include "core/workspace_cpu.h"

namespace jsparse {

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

  void run(Context& ctx, const PairLists& lists, const Epilogue<T>& epilogue, int outputs, T* y) const {
    T* scale = ctx.scratch<T>(2 * outputs);
    for (int c = 0; c < outputs; ++c) epilogue.of_channel(c, scale[c], scale[outputs + c]);
    // Long blocks reuse each tap's weights more; short ones fit the cache and keep every thread busy.
    const int64_t fitting = greater<int64_t>(256, (lists.pairs ? 256 << 10 : 32 << 10) / (width_ * sizeof(T)));
    const int64_t rounds = ceil_div(lists.stride, fitting * omp_get_max_threads());
    const int longest = lesser(2 * fitting, round_up(lists.stride, 48));
    const auto starts = cut_rows(lists, lesser(rounds * omp_get_max_threads(), ceil_div(lists.stride, 48)), longest);
    const PerThread<T> workspace(ctx, int64_t(longest) * width_);
    run_tasks(starts.size() - 1, [&](int64_t task) {
      const int first = starts[task], rows = starts[task + 1] - first;
      T* sums = workspace.mine();
      std::fill_n(sums, int64_t(rows) * width_, T(0));
      for (int tap = 0; tap < lists.taps; ++tap)
        add_tap(lists, tap, lists.before(tap, first), lists.before(tap, first + rows), sums, first);
      for (int64_t row = first; row < first + rows; ++row, sums += width_)
        store_row(sums, scale, scale + outputs, epilogue.residual ? epilogue.residual + row * outputs : nullptr,
                  epilogue.slope, outputs, y + row * outputs);
    });
  }

 private:
  // Weights are packed as [tap][panel][input channel][panel width].
  T* panel_of(int tap, int panel) const { return packed_ + (int64_t(tap) * panels_ + panel) * inputs_ * P::kWidth; }

  void pack(const Weights& weights, int tap, int panel) const {
    T* to = panel_of(tap, panel);
    const int first = panel * P::kWidth, width = lesser(P::kWidth, weights.outputs - first);
    const int64_t step = weights.transposed ? inputs_ : 1;
    for (int input = 0; input < inputs_; ++input, to += P::kWidth) {
      const T* from = static_cast<const T*>(weights.values.data) + weights.index(tap, input, first);
      for (int c = 0; c < width; ++c) to[c] = from[c * step];
      std::fill(to + width, to + P::kWidth, T(0));
    }
  }

  template <int Rows>
  JS_INLINE void add_pairs(const PairLists& lists, int tap, int at, int panel, T* sums, int first) const {
    const T* a[Rows];
    T* c[Rows];
    for (int r = 0; r < Rows; ++r) {
      const Pair pair = lists.at(tap, at + r);
      a[r] = x_ + int64_t(pair.source) * inputs_;
      c[r] = sums + int64_t(pair.target - first) * width_ + panel * P::kWidth;
    }
    multiply<T, Rows, P::kVectors>(a, panel_of(tap, panel), inputs_, c);
  }

  void add_tap(const PairLists& lists, int tap, int begin, int end, T* sums, int first) const {
    constexpr int kRows = P::kRows, kBatch = 16 * kRows;
    for (int batch = begin; batch < end; batch += kBatch)
      for (int panel = 0, stop = lesser(end, batch + kBatch); panel < panels_; ++panel) {
        int at = batch;
        for (; at + kRows <= stop; at += kRows) {
          if (panel == 0)
            for (int next = at + kRows; next < lesser(end, at + 2 * kRows); ++next)
              prefetch_row(x_ + int64_t(lists.at(tap, next).source) * inputs_, lesser(inputs_, 64));
          add_pairs<kRows>(lists, tap, at, panel, sums, first);
        }
        if ((stop - at) & 4) add_pairs<4>(lists, tap, at, panel, sums, first), at += 4;
        if ((stop - at) & 2) add_pairs<2>(lists, tap, at, panel, sums, first), at += 2;
        if ((stop - at) & 1) add_pairs<1>(lists, tap, at, panel, sums, first);
      }
  }

  static void store_row(const T* sums, const T* scale, const T* shift, const T* residual, T slope, int outputs,
                        T* __restrict__ y) {
    if (residual)
      for (int c = 0; c < outputs; ++c) y[c] = activate(sums[c] * scale[c] + shift[c] + residual[c], slope);
    else
      for (int c = 0; c < outputs; ++c) y[c] = activate(sums[c] * scale[c] + shift[c], slope);
  }

  const T* x_;
  int inputs_, panels_, width_;
  T* packed_;
};

// The weights have the type of the features.
template <class T>
void conv(Context& ctx, const PairLists& lists, const T* x, const Weights& weights, const Epilogue<T>& epilogue, T* y) {
  if (!lists.stride) return;
  with_panel<T>(weights.outputs, [&](auto panel) {
    CpuConv<T, decltype(panel)>(ctx, x, weights).run(ctx, lists, epilogue, weights.outputs, y);
  });
}

}  // namespace jsparse
