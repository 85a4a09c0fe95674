// Softmax cross-entropy, averaged over the rows that have a label.
#pragma once

#include "core/spans.h"

namespace jsparse {

template <class T>
struct CrossEntropy {
  using A = Wide<T>;
  const T* logits;
  const int* labels;
  int64_t rows;
  int classes, ignored;
  A smoothing;
  A* saved;  // [rows + 1]: each row's log of the sum of exponentials, then the number of labelled rows

  JS_INLINE bool counts(int label) const { return label >= 0 && label < classes && label != ignored; }
};

// With no labelled row the loss is zero.
template <class T>
void cross_entropy(Context& ctx, CrossEntropy<T> job, Wide<T>* loss) {
  using A = Wide<T>;
  using Part = Sums<A, 2>;
  using Total = Sums<double, 2>;
  Part* terms = ctx.scratch<Part>(job.rows);
  for_each(
      ctx, job.rows, JS_LAMBDA(int64_t row) {
        const T* logits = job.logits + row * job.classes;
        A top = A(logits[0]), sum = 0, mean = 0;
        for (int c = 1; c < job.classes; ++c) top = greater(top, A(logits[c]));
        for (int c = 0; c < job.classes; ++c)
          sum += std::exp(A(logits[c]) - top), mean += (A(logits[c]) - top) / job.classes;
        job.saved[row] = top + std::log(sum);
        const int label = job.labels[row];
        terms[row] = {};
        if (!job.counts(label)) return;
        const A expected = (1 - job.smoothing) * (A(logits[label]) - top) + (job.smoothing ? job.smoothing * mean : 0);
        terms[row] = {{std::log(sum) - expected, 1}};
      });
  const auto partials = reduce_spans<1, Total>(
      ctx, Items{nullptr, nullptr, 1, job.rows}, 1, JS_LAMBDA(const Span& span, int, Array<Total, 1>& total) {
        span.each<8>([&](int64_t row) { return terms[row]; },
                     [&](int64_t, const Part& term) { total[0].merge({{term.at[0], term.at[1]}}); });
      });
  fold<Total>(
      ctx, 1, EqualTerms{partials.chunks.of(0)}, JS_LAMBDA(int64_t, int64_t chunk) { return partials.states[chunk]; },
      JS_LAMBDA(int64_t, const Total& total) {
        *loss = total.at[0] / greater(total.at[1], 1.0);
        job.saved[job.rows] = total.at[1];
      });
}

template <class T>
void cross_entropy_grad(Context& ctx, CrossEntropy<T> job, const Wide<T>* dloss, T* dlogits) {
  using A = Wide<T>;
  for_each(
      ctx, job.rows * job.classes, JS_LAMBDA(int64_t i) {
        const int64_t row = i >> 32 ? i / job.classes : uint32_t(i) / uint32_t(job.classes);
        const int label = job.labels[row];
        const A wanted = job.smoothing / job.classes + (i - row * job.classes == label ? 1 - job.smoothing : 0);
        dlogits[i] = T(job.counts(label)
                           ? (std::exp(A(job.logits[i]) - job.saved[row]) - wanted) * (*dloss / job.saved[job.rows])
                           : A(0));
      });
}

}  // namespace jsparse
