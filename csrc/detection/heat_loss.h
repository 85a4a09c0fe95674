// The losses on the maps of detection/heat_map.h. Each is a sum of terms over a sum of weights, or over 1 if that is
// less. A loss has term(i), its derivative slope(i), and weight(i), for each predicted value.
#pragma once

#include "core/numbers.h"
#include "core/total.h"

namespace jsparse {

// The focal loss of CornerNet (Law and Deng, 2018), over the number of peaks. With p = sigmoid(logit), a peak costs
// -(1 - p)^2 log(p), and any other cell -(1 - heat)^4 p^2 log(1 - p).
template <class T>
struct FocalLoss {
  const T* logits;
  const float* heat;

  // Both are factor * wrong^2 * surprise, of the logit of the wrong answer.
  struct Parts {
    T factor, wrong, surprise;
  };

  JS_INLINE Parts parts(int64_t i) const {
    const T logit = heat[i] == 1 ? -logits[i] : logits[i], small = std::exp(-std::abs(logit)), cold = 1 - T(heat[i]);
    return {heat[i] == 1 ? T(1) : cold * cold * cold * cold, (logit > 0 ? T(1) : small) / (1 + small),
            greater(logit, T(0)) + std::log1p(small)};
  }

  JS_INLINE T weight(int64_t i) const { return heat[i] == 1; }

  JS_INLINE T term(int64_t i) const {
    const Parts p = parts(i);
    return p.factor * p.wrong * p.wrong * p.surprise;
  }

  JS_INLINE T slope(int64_t i) const {
    const Parts p = parts(i);
    return (heat[i] == 1 ? -p.factor : p.factor) * p.wrong * p.wrong * (p.wrong + 2 * (1 - p.wrong) * p.surprise);
  }
};

// The absolute errors, summed over the channels and averaged over the weighted cells.
template <class T>
struct CodeLoss {
  const T* predicted;
  const float *codes, *weights;
  int64_t channels, cells;

  JS_INLINE T of_cell(int64_t i) const { return weights[i / (channels * cells) * cells + i % cells]; }
  JS_INLINE T weight(int64_t i) const { return i / cells % channels ? 0 : of_cell(i); }
  JS_INLINE T term(int64_t i) const { return of_cell(i) ? of_cell(i) * std::abs(predicted[i] - codes[i]) : 0; }
  JS_INLINE T slope(int64_t i) const { return of_cell(i) * ((predicted[i] > codes[i]) - (predicted[i] < codes[i])); }
};

template <class Loss, class T>
void mean_loss(Context& ctx, Loss loss, int64_t n, T* mean, T* divisor) {
  const double* terms = total(ctx, n, JS_LAMBDA(int64_t i) { return double(loss.term(i)); });
  const double* weights = total(ctx, n, JS_LAMBDA(int64_t i) { return double(loss.weight(i)); });
  for_each(
      ctx, 1, JS_LAMBDA(int64_t) {
        *divisor = greater(*weights, 1.0);
        *mean = *terms / *divisor;
      });
}

template <class Loss, class T>
void mean_loss_grad(Context& ctx, Loss loss, int64_t n, const T* dmean, const T* divisor, T* dpredicted) {
  for_each(ctx, n, JS_LAMBDA(int64_t i) { dpredicted[i] = loss.slope(i) * (*dmean / *divisor); });
}

}  // namespace jsparse
