// Norms, global pooling, the loss and the optimizers, against identities that their results must satisfy.
#include <numeric>

#include "core/columns.h"
#include "harness.h"
#include "layers/cross_entropy.h"
#include "layers/global_pool.h"
#include "layers/norm_grad.h"
#include "optim/optimizer.h"

// Items 0 and 2 take the rows in turn, and item 1 is empty.
Items interleaved(Arena& ctx, int rows) {
  std::vector<int> order;
  for (int first : {0, 1})
    for (int row = first; row < rows; row += 2) order.push_back(row);
  return {ctx.upload<int>(order), ctx.upload<int>(std::vector{0, (rows + 1) / 2, (rows + 1) / 2, rows}), 3, rows};
}

// The mean of the last `group` channels of every `step`-th row, raised to a power.
double moment(const std::vector<double>& values, int channels, int group, int step, int power) {
  double sum = 0, count = 0;
  for (size_t end = channels; end <= values.size(); end += step * channels)
    for (int c = 1; c <= group; ++c) sum += std::pow(values[end - c], power), ++count;
  return sum / count;
}

template <class T>
void check_norm(int rows, int channels, int group) {
  Arena ctx;
  const int size = rows * channels, step = group > 1 ? 2 : 1;
  const auto dy = eighths(size);
  const Items items = group > 1 ? interleaved(ctx, rows) : Items{nullptr, nullptr, 1, rows};
  const auto constant = [&](double value) { return ctx.param<T>(std::vector(channels, value)); };
  const Norm<T> norm{items,
                     channels,
                     group,
                     false,
                     ctx.upload<T>(eighths(size)),
                     ctx.scratch<Wide<T>>(2 * items.count * channels),
                     constant(2),
                     constant(0),
                     1};
  const Running running = group > 1 ? Running{} : Running{constant(0), constant(1), constant(0), constant(0), 0.5};
  T *y = ctx.scratch<T>(size), *dx = ctx.scratch<T>(size), *dresidual = ctx.scratch<T>(size);
  const Param dbeta = constant(0);
  normalize<T>(ctx, norm, 0, running, ctx.upload<T>(std::vector(size, 0.0)), y);
  norm_grad<T>(ctx, {norm, ctx.upload<T>(dy), y, dx, dresidual, constant(0), dbeta});
  const auto result = ctx.download(y, size);
  EXPECT(is_near<T>(moment(result, channels, group, step, 1), 0));
  EXPECT(is_near<T>(moment(result, channels, group, step, 2), 4));
  EXPECT(is_near<T>(moment(ctx.download(dx, size), channels, group, step, 1), 0));
  EXPECT(is_near<T>(ctx.download<T>(dbeta, channels).back(), rows * moment(dy, channels, 1, 1, 1)));
  EXPECT(ctx.download(dresidual, size) == dy);
}

template <class T>
void check_global_pool(int rows, int channels, Pooling kind) {
  Arena ctx;
  const auto x = eighths(rows * channels);
  const Items items = interleaved(ctx, rows);
  T *y = ctx.scratch<T>(3 * channels), *dx = ctx.scratch<T>(x.size());
  int* winners = ctx.scratch<int>(3 * channels);
  global_pool(ctx, items, channels, kind, ctx.upload<T>(x), y, winners);
  std::vector<int> column(rows);
  for (int row = 1; row < rows; row += 2) column[row] = 2;
  global_pool_grad(ctx, items, {ctx.upload<int>(column), 1, 3}, channels, kind,
                   ctx.upload<T>(std::vector(3 * channels, 1.0)), winners, dx);
  double top = -1;
  for (int row = 0; row < rows; row += 2) top = greater(top, x[(row + 1) * channels - 1]);
  const auto pooled = ctx.download(y, 3 * channels);
  EXPECT(is_near<T>(pooled[channels - 1], kind == Pooling::kMax ? top : moment(x, channels, 1, 2, 1)));
  EXPECT(pooled[channels] == 0 && is_near<T>(moment(ctx.download(dx, x.size()), channels, 1, 1, 1) * rows, 2));
}

template <class T>
void check_columns(int rows, int channels) {
  Arena ctx;
  const auto x = eighths(rows * 3 * channels);
  const std::vector<Part<T>> parts{{ctx.scratch<T>(rows * channels), channels},
                                   {ctx.scratch<T>(rows * 2 * channels), 2 * channels}};
  T* joined = ctx.scratch<T>(x.size());
  split_columns(ctx, ctx.upload<T>(x), rows, 3 * channels, parts);
  join_columns(ctx, parts, joined, rows, 3 * channels);
  EXPECT(ctx.download(joined, x.size()) == x);
}

// Equal logits, and labels of which some are no class.
template <class T>
void check_cross_entropy(int rows, int classes) {
  using A = Wide<T>;
  Arena ctx;
  std::vector<int> labels(rows);
  for (int row = 1; row < rows; ++row) labels[row] = below(classes + 2) - 1;
  const CrossEntropy<T> job{ctx.upload<T>(std::vector(rows * classes, 3.0)),
                            ctx.upload<int>(labels),
                            rows,
                            classes,
                            -1,
                            0.25,
                            ctx.scratch<A>(rows + 1)};
  A* loss = ctx.scratch<A>(1);
  T* grad = ctx.scratch<T>(rows * classes);
  cross_entropy(ctx, job, loss);
  cross_entropy_grad(ctx, job, ctx.upload<A>(std::vector{1}), grad);
  EXPECT(is_near<A>(ctx.download(loss, 1)[0], std::log(classes)));
  EXPECT(is_near<T>(moment(ctx.download(grad, rows * classes), classes, classes, 1, 1) * rows * classes, 0));
}

// From zero state, a gradient of 1 moves each value down by the rate.
template <class T, class Rule>
void check_step(Rule rule) {
  Arena ctx;
  std::vector<Slot<T, Rule::kStates>> slots(Ragged::kMaxLists + 2);
  std::vector<int64_t> sizes;
  std::vector<Param> grads;
  for (auto& slot : slots) {
    const int size = sizes.emplace_back(1 + below(3000));
    slot.value = ctx.upload<T>(std::vector(size, 1.0)), slot.grad = ctx.upload<T>(std::vector(size, 4.0));
    slot.new_value = ctx.scratch<T>(size);
    for (int s = 0; s < Rule::kStates; ++s)
      slot.state[s] = ctx.upload<T>(std::vector(size, 0.0)), slot.new_state[s] = ctx.scratch<T>(size);
    grads.push_back(ctx.param<T>(eighths(size)));
  }
  int* overflow = ctx.scratch<int>(1);
  LossScale* scaling = ctx.scratch<LossScale>(1);
  find_overflow(ctx, grads, sizes, overflow);
  adjust_scale(ctx, ctx.upload<LossScale>(std::vector{LossScale{4, 0.25, 0, 0, 0}}), overflow, 1, 10, scaling);
  step(ctx, rule, slots, sizes, scaling);
  for (size_t i = 0; i < slots.size(); ++i)
    for (double value : ctx.download(slots[i].new_value, sizes[i])) EXPECT(is_near<T>(value, 0.75));
}

int main() {
  for_each_type([](auto type) {
    using T = decltype(type);
    for (int channels : {3, 12, 48, 300})
      for (int rows : {37, 1501}) {
        for (int group : {1, 3}) check_norm<T>(rows, channels, group);
        for (Pooling kind : {Pooling::kMean, Pooling::kMax}) check_global_pool<T>(rows, channels, kind);
        check_columns<T>(rows, channels);
        check_cross_entropy<T>(rows, channels);
      }
    check_step<T>(Sgd{0.25, 0, 0.9, 0, false});
    check_step<T>(Adam{0.25, 0, 0.9, 0.999, 0, 1, true});
  });
}
