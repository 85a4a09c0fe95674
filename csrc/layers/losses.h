// Losses on logits. Each gives its value together with its `slopes`, the gradient with respect to the logits.
#pragma once

#include "core/numbers.h"
#include "core/sort.h"
#include "core/total.h"

namespace jsparse {

enum class Reduction { kNone, kSum, kMean };

// Rows whose label is no class, or is `ignored`, are left out, and have slopes of zero.
template <class A>
struct Classified {
  const A* logits;
  const int* labels;
  int64_t rows;
  int classes, ignored;

  JS_INLINE bool counts(int64_t row) const {
    return labels[row] >= 0 && labels[row] < classes && labels[row] != ignored;
  }

  // Class c has the log-probability (logit - top) - log_sum. Kept apart, the two lose no digits.
  struct Softmax {
    const A* logits;
    A top, log_sum;

    JS_INLINE A log_of(int c) const { return logits[c] - top - log_sum; }
    JS_INLINE A of(int c) const { return std::exp(log_of(c)); }
  };

  JS_INLINE Softmax softmax(int64_t row) const {
    const A* mine = logits + row * classes;
    A top = mine[0], sum = 0;
    for (int c = 1; c < classes; ++c) top = greater(top, mine[c]);
    for (int c = 0; c < classes; ++c) sum += std::exp(mine[c] - top);
    return {mine, top, std::log(sum)};
  }
};

// Sums or averages n `terms`, of which term i has the weight weight_of(i) and `width` slopes.
template <class A, class Weight>
void reduce_terms(Context& ctx, Reduction reduction, const A* terms, int64_t n, Weight weight_of, int width, A* slopes,
                  A* loss) {
  const double* sum = total(ctx, n, JS_LAMBDA(int64_t i) { return double(terms[i]); });
  const double* weight = reduction == Reduction::kMean ? total(ctx, n, weight_of) : nullptr;
  for_each(ctx, 1, JS_LAMBDA(int64_t) { *loss = !weight ? *sum : *weight == 0 ? 0 : *sum / *weight; });
  if (weight) for_each(ctx, n * width, JS_LAMBDA(int64_t i) { slopes[i] = *weight == 0 ? 0 : slopes[i] / A(*weight); });
}

// miss^gamma, and its derivative. For a tiny miss that could overflow, where it only multiplies a loss as tiny.
template <class A>
JS_INLINE Array<A, 2> focus(A miss, A gamma) {
  if (gamma == 0) return {1, 0};
  if (miss < A(1e-30)) return {0, 0};
  const A power = std::pow(miss, gamma);
  return {power, gamma * power / miss};
}

// Cross-entropy with optional class `weights`. It is smoothed, or else times (1 - the label's probability)^gamma.
template <class A>
void class_loss(Context& ctx, Classified<A> job, const A* weights, A smoothing, A gamma, Reduction reduction, A* slopes,
                A* loss) {
  A* terms = reduction == Reduction::kNone ? loss : ctx.scratch<A>(job.rows);
  for_each(
      ctx, job.rows, JS_LAMBDA(int64_t row) {
        A* mine = slopes + row * job.classes;
        terms[row] = 0;
        for (int c = 0; c < job.classes; ++c) mine[c] = 0;
        if (!job.counts(row)) return;
        const auto softmax = job.softmax(row);
        const int label = job.labels[row];
        // First, mine[c] is the derivative by the log-probability of c.
        const A own = (weights ? weights[label] : 1) * (1 - smoothing), log_p = softmax.log_of(label);
        const Array<A, 2> focused = focus<A>(-std::expm1(log_p), gamma);
        A term = -own * focused[0] * log_p, sum = mine[label] = -own * focused[0];
        if (gamma != 0) sum = mine[label] += own * focused[1] * softmax.of(label) * log_p;
        for (int c = 0; smoothing != 0 && c < job.classes; ++c) {
          const A share = smoothing / job.classes * (weights ? weights[c] : 1);
          term -= share * softmax.log_of(c), mine[c] -= share, sum -= share;
        }
        for (int c = 0; c < job.classes; ++c) mine[c] -= softmax.of(c) * sum;
        terms[row] = term;
      });
  if (reduction == Reduction::kNone) return;
  const auto weight_of = JS_LAMBDA(int64_t row)->double {
    return !job.counts(row) ? 0 : weights ? weights[job.labels[row]] : 1;
  };
  reduce_terms(ctx, reduction, terms, job.rows, weight_of, job.classes, slopes, loss);
}

// Binary cross-entropy of each value, with optional `positive_weights` for each column. A focal loss multiplies it by
// miss^gamma, and by `on` for a target of 1 and `off` for one of 0.
template <class A>
void binary_loss(Context& ctx, const A* logits, const A* targets, int64_t n, int columns, const A* positive_weights,
                 A gamma, A on, A off, Reduction reduction, A* slopes, A* loss) {
  A* terms = reduction == Reduction::kNone ? loss : ctx.scratch<A>(n);
  for_each(
      ctx, n, JS_LAMBDA(int64_t i) {
        const A x = logits[i], yes = targets[i], no = 1 - yes, small = std::exp(-std::abs(x)), tail = std::log1p(small);
        const A p = (x < 0 ? small : 1) / (1 + small), q = (x < 0 ? 1 : small) / (1 + small);
        const A weighted = yes * (positive_weights ? positive_weights[i % columns] : 1);
        const A plain = weighted * (greater<A>(-x, 0) + tail) + no * (greater<A>(x, 0) + tail),
                scale = on * yes + off * no;
        const Array<A, 2> focused = focus<A>(yes * q + no * p, gamma);
        terms[i] = scale * focused[0] * plain;
        slopes[i] = scale * (focused[0] * (no * p - weighted * q) + focused[1] * (no - yes) * p * q * plain);
      });
  if (reduction != Reduction::kNone)
    reduce_terms(ctx, reduction, terms, n, JS_LAMBDA(int64_t) { return 1.0; }, 1, slopes, loss);
}

// [rows][classes], with zeros in the rows that don't count.
template <class A>
const A* probabilities(Context& ctx, Classified<A> job) {
  A* all = ctx.scratch<A>(job.rows * job.classes);
  for_each(
      ctx, job.rows, JS_LAMBDA(int64_t row) {
        const auto softmax = job.softmax(row);
        for (int c = 0; c < job.classes; ++c) all[row * job.classes + c] = job.counts(row) ? softmax.of(c) : 0;
      });
  return all;
}

// Turns slopes by the probabilities `p` into slopes by the logits.
template <class A>
void through_softmax(Context& ctx, const A* p, int64_t rows, int classes, A* slopes) {
  for_each(
      ctx, rows, JS_LAMBDA(int64_t row) {
        A mean = 0;
        for (int64_t i = row * classes; i < (row + 1) * classes; ++i) mean += p[i] * slopes[i];
        for (int64_t i = row * classes; i < (row + 1) * classes; ++i) slopes[i] = p[i] * (slopes[i] - mean);
      });
}

// The mean over the classes of 1 - (2 overlap + smooth) / (sizes + smooth). The sizes are those of the labels and of
// the probabilities, which may be `squared`.
template <class A>
void dice_loss(Context& ctx, Classified<A> job, double smooth, bool squared, A* slopes, A* loss) {
  constexpr int kPartRows = 256;
  using Ratio = Array<double, 2>;
  const A* p = probabilities(ctx, job);
  const int64_t parts = ceil_div(job.rows, kPartRows);
  const int classes = job.classes;
  Ratio *partials = ctx.scratch<Ratio>(parts * classes), *ratios = ctx.scratch<Ratio>(classes);
  for_each(
      ctx, parts * classes, JS_LAMBDA(int64_t i) {
        const int c = i % classes;
        Ratio sums{};
        for (int64_t row = i / classes * kPartRows; row < lesser(job.rows, (i / classes + 1) * kPartRows); ++row) {
          const A mine = p[row * classes + c], is_label = job.counts(row) && job.labels[row] == c;
          sums[0] += 2 * mine * is_label, sums[1] += (squared ? mine * mine : mine) + double(is_label);
        }
        partials[i] = sums;
      });
  for_each(
      ctx, classes, JS_LAMBDA(int64_t c) {
        Ratio sums{smooth, smooth};
        for (int64_t i = c; i < parts * classes; i += classes) sums[0] += partials[i][0], sums[1] += partials[i][1];
        ratios[c] = sums[1] == 0 ? Ratio{1, 1} : sums;
      });
  const double* sum = total(ctx, classes, JS_LAMBDA(int64_t c) { return 1 - ratios[c][0] / ratios[c][1]; });
  for_each(ctx, 1, JS_LAMBDA(int64_t) { *loss = *sum / classes; });
  for_each(
      ctx, job.rows * classes, JS_LAMBDA(int64_t i) {
        const A above = ratios[i % classes][0], below = ratios[i % classes][1];
        slopes[i] =
            (above / below * (squared ? 2 * p[i] : 1) - 2 * (job.labels[i / classes] == i % classes)) / below / classes;
      });
  through_softmax(ctx, p, job.rows, classes, slopes);
}

// Lovász-softmax (Berman et al., 2018), averaged over the classes that have a row. In each class the rows are taken by
// falling error, and a row's error is weighted by how much the class's IoU falls if that row is wrong too.
template <class A>
void lovasz_loss(Context& ctx, Classified<A> job, A* slopes, A* loss) {
  using Bits = BitsOf<A>;
  const A* p = probabilities(ctx, job);
  const int64_t rows = job.rows, n = rows * job.classes;
  const int classes = job.classes;
  int *by_error = ctx.scratch<int>(n), *order = ctx.scratch<int>(n), *sizes = ctx.scratch<int>(classes);
  const Bits whole = same_bits<Bits>(A(1));  // errors are up to this, and sort as their bits do
  sort_rows(
      ctx, n, bit_width(whole + 1),
      JS_LAMBDA(int64_t i) {
        const A error = std::abs(A(job.labels[i / classes] == i % classes) - p[i]);
        return job.counts(i / classes) ? whole - lesser(whole, same_bits<Bits>(error)) : whole + 1;
      },
      nullptr, by_error);
  sort_rows(ctx, n, bit_width(classes - 1), JS_LAMBDA(int64_t i) { return uint32_t(i % classes); }, by_error, order);

  int* members_before = by_error;
  compact(
      ctx, classes, rows, sizes,
      JS_LAMBDA(int c, int64_t place) {
        const int row = order[c * rows + place] / classes;
        return job.counts(row) && job.labels[row] == c;
      },
      JS_LAMBDA(int c, int64_t place, bool, int rank) { members_before[c * rows + place] = rank; });
  const double* present = total(ctx, classes, JS_LAMBDA(int64_t c) { return double(sizes[c] > 0); });
  A* terms = ctx.scratch<A>(n);
  for_each(
      ctx, classes, rows, JS_LAMBDA(int c, int64_t place) {
        const int i = order[c * rows + place], before = members_before[c * rows + place];
        terms[i] = slopes[i] = 0;
        if (!sizes[c] || !job.counts(i / classes)) return;
        const bool is_member = job.labels[i / classes] == c;
        const A united = A(sizes[c] + place - before), shared = A(sizes[c] - before);  // before this row
        const A weight = (is_member ? 1 / united : shared / united / (united + 1)) / A(*present);
        terms[i] = weight * (is_member ? 1 - p[i] : p[i]), slopes[i] = is_member ? -weight : weight;
      });
  reduce_terms(ctx, Reduction::kSum, terms, n, JS_LAMBDA(int64_t) { return 1.0; }, 1, slopes, loss);
  through_softmax(ctx, p, rows, classes, slopes);
}

}  // namespace jsparse
