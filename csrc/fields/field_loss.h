// The mean of a loss over [rows, channels] predictions. The divisor of a relative loss is a constant to the gradient.
#pragma once

#include "core/total.h"
#include "layers/activation.h"

namespace jsparse {

enum class LossKind {
  kL1,
  kRelativeL1,
  kMape,
  kSmape,
  kL2,
  kRelativeL2,
  kRelativeL2Luminance,
  kCrossEntropy,
  kVariance
};

template <class T>
struct FieldLoss {
  using A = Wide<T>;
  LossKind kind;
  const T* predictions;
  const A* targets;
  int64_t rows;
  int channels;

  JS_INLINE Sloped<A> at(int64_t i) const {
    constexpr A kFloor = A(0.01);
    const A p = A(predictions[i]), t = targets[i], error = p - t;
    if (kind == LossKind::kCrossEntropy) return t == 0 ? Sloped<A>{0, 0} : Sloped<A>{-t * std::log(p), -t / p};
    if (kind == LossKind::kVariance) return t == 0 ? Sloped<A>{0, 0} : Sloped<A>{t * t / p - t * t, -t * t / (p * p)};
    A divisor = 1;
    if (kind == LossKind::kRelativeL1) divisor = std::abs(p) + kFloor;
    if (kind == LossKind::kMape) divisor = std::abs(t) + kFloor;
    if (kind == LossKind::kSmape) divisor = (std::abs(p) + std::abs(t)) / 2 + kFloor;
    if (kind == LossKind::kRelativeL2) divisor = p * p + kFloor;
    if (kind == LossKind::kRelativeL2Luminance) {
      const T* rgb = predictions + i / channels * channels;
      const A luminance = A(0.299) * A(rgb[0]) + A(0.587) * A(rgb[1]) + A(0.114) * A(rgb[2]);
      divisor = luminance * luminance + kFloor;
    }
    if (kind >= LossKind::kL2) return {error * error / divisor, 2 * error / divisor};
    return {std::abs(error) / divisor, (error > 0 ? A(1) : error < 0 ? A(-1) : error) / divisor};
  }

  JS_INLINE double operator()(int64_t i) const { return at(i).value; }
};

// No rows give 0.
template <class T>
void field_loss(Context& ctx, FieldLoss<T> loss, Wide<T>* mean) {
  const int64_t n = loss.rows * loss.channels;
  const double* sum = total(ctx, n, loss);
  for_each(ctx, 1, JS_LAMBDA(int64_t) { *mean = *sum / greater<int64_t>(n, 1); });
}

template <class T>
void field_loss_grad(Context& ctx, FieldLoss<T> loss, const Wide<T>* dmean, T* dpredictions) {
  const int64_t n = loss.rows * loss.channels;
  for_each(ctx, n, JS_LAMBDA(int64_t i) { dpredictions[i] = T(loss.at(i).slope * (*dmean / n)); });
}

}  // namespace jsparse
