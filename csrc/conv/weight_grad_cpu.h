// The weight gradient on the CPU: dW[k] = sum over the pairs of tap k of x[source]^T * dy[target].
//
// Each tap's pairs are cut into slices whose length depends on the pairs alone, and the slices' partial sums are added
// in order. So the bits are the same for any number of threads.
#pragma once

#include <vector>

#include "conv/conv.h"
#include "conv/pairs.h"
#include "core/microkernel_cpu.h"
#include "core/workspace_cpu.h"

namespace jsparse {

template <class T, class P>
class CpuWeightGrad {
 public:
  CpuWeightGrad(const PairLists& lists, const T* x, const T* dy, const Weights& grad)
      : lists_(lists), x_(x), dy_(dy), grad_(grad), width_(round_up(grad.outputs, P::kWidth)) {}

  void run(Context& ctx) const {
    int64_t pairs = 0;
    for (int tap = 0; tap < lists_.taps; ++tap) pairs += lists_.count(tap);
    const int64_t length = round_up(std::clamp<int64_t>(pairs / 64, 1024, kSliceBatches * kBatch), kBatch);
    std::vector<int> first_slice{0};
    for (int tap = 0; tap < lists_.taps; ++tap)
      first_slice.push_back(first_slice.back() + ceil_div(lists_.count(tap), length));

    const int64_t size = int64_t(grad_.inputs) * width_;
    T* partials = line_scratch<T>(ctx, first_slice.back() * size);
    const PerThread<T> workspace(ctx, kBatch * (int64_t(width_) + x_stride()));
    run_tasks(first_slice.back(), [&](int64_t slice) {
      const int tap = std::upper_bound(first_slice.begin(), first_slice.end(), slice) - first_slice.begin() - 1;
      const int64_t begin = (slice - first_slice[tap]) * length,
                    end = lesser<int64_t>(lists_.count(tap), begin + length);
      std::fill_n(partials + slice * size, size, T(0));
      for (int64_t at = begin; at < end; at += kBatch)
        add_batch(tap, at, lesser<int64_t>(kBatch, end - at), workspace.mine(), partials + slice * size);
    });

    const int blocks = ceil_div(grad_.inputs, 32);
    run_tasks(int64_t(lists_.taps) * blocks, [&](int64_t task) {
      const int tap = task / blocks, first = task % blocks * 32;
      T* sum = workspace.mine();
      for (int input = first; input < lesser(grad_.inputs, first + 32); ++input) {
        std::fill_n(sum, width_, T(0));
        for (int slice = first_slice[tap]; slice < first_slice[tap + 1]; ++slice)
          for (int c = 0; c < width_; ++c) sum[c] += partials[slice * size + int64_t(input) * width_ + c];
        T* to = static_cast<T*>(grad_.values.data) + grad_.index(tap, input, 0);
        for (int64_t c = 0, step = grad_.transposed ? grad_.inputs : 1; c < grad_.outputs; ++c) to[c * step] = sum[c];
      }
    });
  }

 private:
  static constexpr int kBatch = 96;          // pairs whose panel of dy stays in L1
  static constexpr int kSliceBatches = 256;  // the most in a slice, which bounds the rounding error of its sum
  static constexpr int kStrip = 48;          // channels of x that are packed side by side; any kRows divides it

  int x_stride() const { return round_up(grad_.inputs, kStrip); }

  // Copies one row into strips of [kBatch][Width], padding the last with zeros.
  template <int Width>
  static JS_INLINE void pack(const T* from, int channels, T* to) {
    int c = 0;
    for (; c + Width <= channels; c += Width, to += kBatch * Width) std::memcpy(to, from + c, Width * sizeof(T));
    if (c == channels) return;
    std::memset(to, 0, Width * sizeof(T));
    std::memcpy(to, from + c, (channels - c) * sizeof(T));
  }

  template <int Rows>
  JS_INLINE void add_rows(const T* xs, const T* panel, int count, int input, T* sums) const {
    const T* first = xs + input / kStrip * (kBatch * kStrip) + input % kStrip;
    const T* a[Rows];
    T* c[Rows];
    for (int r = 0; r < Rows; ++r) a[r] = first + r, c[r] = sums + int64_t(input + r) * width_;
    multiply<T, Rows, P::kVectors, kStrip>(a, panel, count, c);
  }

  void add_batch(int tap, int first, int count, T* dys, T* sums) const {
    T* xs = dys + int64_t(kBatch) * width_;
    for (int i = 0; i < count; ++i) {
      const Pair pair = lists_.at(tap, first + i);
      pack<kStrip>(x_ + int64_t(pair.source) * grad_.inputs, grad_.inputs, xs + i * kStrip);
      pack<P::kWidth>(dy_ + int64_t(pair.target) * grad_.outputs, grad_.outputs, dys + i * P::kWidth);
    }
    // The next batch's rows are fetched a few at a time between products.
    const int64_t products = width_ / P::kWidth * greater(1, grad_.inputs / P::kRows);
    const int stop = lesser(lists_.count(tap), first + 2 * kBatch), pace = ceil_div(kBatch, products);
    int next = first + count;
    for (int output = 0; output < width_; output += P::kWidth) {
      const T* panel = dys + int64_t(output) * kBatch;
      int input = 0;
      for (; input + P::kRows <= grad_.inputs; input += P::kRows) {
        for (const int end = lesser(stop, next + pace); next < end; ++next) {
          const Pair pair = lists_.at(tap, next);
          prefetch_row(x_ + int64_t(pair.source) * grad_.inputs, grad_.inputs);
          prefetch_row(dy_ + int64_t(pair.target) * grad_.outputs, grad_.outputs);
        }
        add_rows<P::kRows>(xs, panel, count, input, sums + output);
      }
      if ((grad_.inputs - input) & 4) add_rows<4>(xs, panel, count, input, sums + output), input += 4;
      if ((grad_.inputs - input) & 2) add_rows<2>(xs, panel, count, input, sums + output), input += 2;
      if ((grad_.inputs - input) & 1) add_rows<1>(xs, panel, count, input, sums + output);
    }
  }

  PairLists lists_;
  const T *x_, *dy_;
  Weights grad_;
  int width_;
};

// Writes every element of `grad`, which has the type of the features. The pairs' sources are rows of x.
template <class T>
void weight_grad(Context& ctx, const PairLists& lists, const T* x, const T* dy, const Weights& grad) {
  with_panel<T>(grad.outputs, [&](auto panel) { CpuWeightGrad<T, decltype(panel)>(lists, x, dy, grad).run(ctx); });
}

}  // namespace jsparse
