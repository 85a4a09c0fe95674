// The losses' slopes against differences of their values, and moving values between rows and channels.
#include "layers/losses.h"

#include "harness.h"
#include "layers/taps.h"

constexpr int kClasses = 5, kIgnored = 2;

// loss(ctx, job, slopes, value)
template <class Loss>
void check_slopes(int rows, Loss loss) {
  constexpr double kStep = 1e-7;
  std::vector<double> logits(rows * kClasses);
  std::vector<int> labels(rows);
  for (double& logit : logits) logit = below(1 << 20) / 2e5;
  for (int& label : labels) label = below(kClasses + 2) - 1;
  const auto direction = eighths(logits.size());
  double difference = 0, slope = 0;
  for (double side : {-1, 1}) {
    Arena ctx;
    auto moved = logits;
    for (size_t i = 0; i < moved.size(); ++i) moved[i] += side * kStep * direction[i];
    double *slopes = ctx.scratch<double>(moved.size()), *value = ctx.scratch<double>(1);
    loss(ctx, Classified<double>{ctx.upload<double>(moved), ctx.upload<int>(labels), rows, kClasses, kIgnored}, slopes,
         value);
    difference += side * ctx.download(value, 1)[0] / (2 * kStep);
    const auto got = ctx.download(slopes, moved.size());
    for (size_t i = 0; i < got.size(); ++i) slope += got[i] * direction[i] / 2;
  }
  EXPECT(std::abs(difference - slope) < 1e-7 && (slope != 0) == (rows > 0));
}

// Three rows become the parts of two, and come back.
template <int V>
void check_taps() {
  Arena ctx;
  const auto x = eighths(3 * V);
  const Table gathering{ctx.upload<int>(std::vector{2, -1, 0, 1}), 2, 2, false};
  const Table scattering{ctx.upload<int>(std::vector{-1, -1, 0, 0, 1, -1}), 2, 3, false};
  float *wide = ctx.scratch<float>(4 * V), *back = ctx.scratch<float>(3 * V);
  gather_taps<V>(ctx, gathering, {1, 0}, ctx.upload<float>(x), V, wide);
  scatter_taps<V, float>(ctx, scattering, {1, 0}, wide, V, back);
  EXPECT(ctx.download(wide, 4 * V)[V] == x[2 * V] && ctx.download(wide, 4 * V).back() == 0);
  EXPECT(ctx.download(back, 3 * V) == x);
}

int main() {
  using Job = Classified<double>;
  for (int rows : {0, 2500}) {
    for (double gamma : {0.0, 1.5})
      check_slopes(rows, [=](Arena& ctx, Job job, double* slopes, double* loss) {
        const double* weights = ctx.upload<double>(std::vector{1, 2, 3, 4, 5});
        class_loss(ctx, job, weights, gamma ? 0 : 0.1, gamma, Reduction::kMean, slopes, loss);
      });
    const auto targets = eighths(rows * kClasses);
    check_slopes(rows, [&](Arena& ctx, Job job, double* slopes, double* loss) {
      std::vector<double> halved;
      for (double target : targets) halved.push_back((target + 1) / 2);
      binary_loss<double>(ctx, job.logits, ctx.upload<double>(halved), halved.size(), kClasses, nullptr, 2, 0.25, 0.75,
                          Reduction::kMean, slopes, loss);
    });
    check_slopes(rows,
                 [](Arena& ctx, Job job, double* slopes, double* loss) { dice_loss(ctx, job, 1, true, slopes, loss); });
    check_slopes(rows, [](Arena& ctx, Job job, double* slopes, double* loss) { lovasz_loss(ctx, job, slopes, loss); });
  }
  check_taps<1>(), check_taps<4>();
}
