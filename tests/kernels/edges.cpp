// The kernels over the edges of a graph, and others for meshes, against plain loops in float64.
#include "attention/edge_attention.h"
#include "attention/edge_reduce.h"
#include "harness.h"
#include "host/surface.h"
#include "sites/corners.h"

constexpr int kSources = 301, kTargets = 203;

// Target 0 has no edges. Others have lists on both sides of each size at which the pieces change, and so has source 5.
struct Graph {
  std::vector<int> sources, targets;
  EdgeLists incoming, outgoing;

  Graph(Arena& ctx, int longest) {
    const int sizes[] = {0, 1, 2 * kPieceEdges - 1, 2 * kPieceEdges, 3 * kPieceEdges - 1, 3 * kPieceEdges, longest};
    for (int target = 0; target < kTargets; ++target)
      targets.insert(targets.end(), target < 7 ? sizes[target] : below(9), target);
    std::shuffle(targets.begin(), targets.end(), generator);
    for (size_t edge = 0; edge < targets.size(); ++edge) sources.push_back(below(4) ? 1 + below(kSources - 1) : 5);
    int stray;
    incoming = grouped(ctx, targets, kTargets, sources, kSources, stray);
    EXPECT(stray == -1);
    outgoing = grouped(ctx, sources, kSources, targets, kTargets, stray);
  }

  static EdgeLists grouped(Arena& ctx, const std::vector<int>& own, int lists, const std::vector<int>& other,
                           int others, int& stray) {
    const int edges = own.size();
    int *ends = ctx.scratch<int>(lists), *neighbours = ctx.scratch<int>(edges), *ids = ctx.scratch<int>(edges);
    int* first_stray = ctx.scratch<int>(1);
    group_edges<const int*>(ctx, {ctx.upload<int>(own), false, lists}, {ctx.upload<int>(other), false, others}, edges,
                            ends, neighbours, ids, first_stray);
    stray = ctx.download<int>(first_stray, 1)[0];
    return {ends, neighbours, ids, lists, edges, others};
  }
};

// A sum that cancels is rounded as its terms are. `magnitudes` may give the sum of their absolute values.
template <class T>
void expect_near(const T* array, const std::vector<double>& wanted, std::vector<double> magnitudes = {}) {
  magnitudes.resize(wanted.size());
  const auto got = Arena::download(array, wanted.size());
  for (size_t i = 0; i < wanted.size(); ++i) EXPECT(is_near<T>(got[i], wanted[i], greater(1.0, magnitudes[i])));
}

void check_grouping() {
  Arena ctx;
  int stray;
  const EdgeLists lists = Graph::grouped(ctx, {2, 0, 2, 1, -1, 2, 4}, 4, {1, 1, 0, 2, 0, 1, 0}, 2, stray);
  EXPECT(stray == 3 && (ctx.download<int>(lists.ends, 4) == std::vector{1, 1, 4, 4}));
  EXPECT((ctx.download<int>(lists.edge_ids, 4) == std::vector{1, 0, 2, 5}));
  EXPECT((ctx.download<int>(lists.neighbours, 4) == std::vector{1, 1, 0, 1}));
  EXPECT((ctx.download<int>(Graph::grouped(ctx, {}, 2, {}, 2, stray).ends, 2) == std::vector{0, 0}) && stray == -1);
  Graph::grouped(ctx, {0}, 0, {0}, 0, stray);
  EXPECT(stray == 0);
}

template <class T>
void check_attention(int heads, int size, int longest) {
  Arena ctx;
  const Graph graph(ctx, longest);
  const int channels = heads * size, edges = graph.sources.size();
  const double scale = 0.25;
  const auto q = eighths(kTargets * channels), k = eighths(kSources * channels), v = eighths(k.size()),
             dy = eighths(q.size());
  const EdgeAttention<T> in{ctx.upload<T>(q),
                            ctx.upload<T>(k),
                            ctx.upload<T>(v),
                            heads,
                            size,
                            Wide<T>(scale),
                            ctx.scratch<Wide<T>>(kTargets * heads)};
  T *y = ctx.scratch<T>(q.size()), *dq = ctx.scratch<T>(q.size()), *dk = ctx.scratch<T>(k.size()),
    *dv = ctx.scratch<T>(k.size());
  attend_edges(ctx, in, graph.incoming, y);
  edge_attention_grad(ctx, in, graph.incoming, graph.outgoing, y, ctx.upload<T>(dy), dq, dk, dv);

  const auto dot = [&](const std::vector<double>& a, int i, const std::vector<double>& b, int j) {
    double sum = 0;
    for (int c = 0; c < size; ++c) sum += a[i + c] * b[j + c];
    return sum;
  };
  // f(where the target's head begins, where the source's does, the softmax's number, exp(score))
  const auto each_edge = [&](auto f) {
    for (int edge = 0; edge < edges; ++edge)
      for (int head = 0; head < heads; ++head) {
        const int softmax = graph.targets[edge] * heads + head, from = (graph.sources[edge] * heads + head) * size;
        f(softmax * size, from, softmax, std::exp(scale * dot(q, softmax * size, k, from)));
      }
  };
  std::vector<double> totals(kTargets * heads), wanted_y(q.size()), wanted_dq(q.size()), wanted_dk(k.size()),
      wanted_dv(k.size()), dv_magnitudes(k.size());
  each_edge([&](int, int, int softmax, double weight) { totals[softmax] += weight; });
  each_edge([&](int to, int from, int softmax, double weight) {
    for (int c = 0; c < size; ++c) wanted_y[to + c] += weight / totals[softmax] * v[from + c];
  });
  each_edge([&](int to, int from, int softmax, double weight) {
    const double p = weight / totals[softmax], dscore = scale * p * (dot(dy, to, v, from) - dot(dy, to, wanted_y, to));
    for (int c = 0; c < size; ++c) {
      wanted_dq[to + c] += dscore * k[from + c], wanted_dk[from + c] += dscore * q[to + c];
      wanted_dv[from + c] += p * dy[to + c], dv_magnitudes[from + c] += p * std::abs(dy[to + c]);
    }
  });
  expect_near(y, wanted_y), expect_near(dq, wanted_dq), expect_near(dk, wanted_dk),
      expect_near(dv, wanted_dv, dv_magnitudes);
}

template <class T>
void check_reductions(int channels, int longest) {
  Arena ctx;
  const Graph graph(ctx, longest);
  const auto x = eighths(kSources * channels), dy = eighths(kTargets * channels);
  T *y = ctx.scratch<T>(dy.size()), *dx = ctx.scratch<T>(x.size());
  int* winners = ctx.scratch<int>(dy.size());
  std::vector<int> degrees(kTargets), best(dy.size(), -1);
  // f(edge, the target's value, the source's value)
  const auto each_value = [&](auto f) {
    for (int edge = 0; edge < int(graph.sources.size()); ++edge)
      for (int c = 0; c < channels; ++c)
        f(edge, graph.targets[edge] * channels + c, graph.sources[edge] * channels + c);
  };
  for (int target : graph.targets) ++degrees[target];
  each_value([&](int edge, int to, int from) {
    if (best[to] < 0 || x[from] > x[graph.sources[best[to]] * channels + to % channels]) best[to] = edge;
  });
  for (Pooling kind : {Pooling::kSum, Pooling::kMean, Pooling::kMax}) {
    reduce_edges(ctx, graph.incoming, channels, kind, ctx.upload<T>(x), y, winners);
    reduce_edges_grad(ctx, graph.incoming, graph.outgoing, channels, kind, ctx.upload<T>(dy), winners, dx);
    std::vector<double> wanted_y(dy.size()), wanted_dx(x.size());
    each_value([&](int edge, int to, int from) {
      const double weight = kind == Pooling::kMax    ? best[to] == edge
                            : kind == Pooling::kMean ? 1.0 / degrees[to / channels]
                                                     : 1;
      wanted_y[to] += weight * x[from], wanted_dx[from] += weight * dy[to];
    });
    expect_near(y, wanted_y), expect_near(dx, wanted_dx);
  }
}

// Lists of any numbers, as a damaged file could give, must stay within their arrays. The sanitizers judge that.
void run_on_damaged_lists() {
  constexpr int kVertices = 9, kEdges = 1000, kChannels = 4;
  for (int turn = 0; turn < 50; ++turn) {
    Arena ctx;
    const auto numbers = [&](int count, int limit) {
      std::vector<int> values(count);
      for (int& value : values) value = below(5) ? below(limit + 4) - 2 : int(generator());
      return ctx.upload<int>(values);
    };
    const EdgeLists lists{
        numbers(kVertices, kEdges), numbers(kEdges, kVertices), numbers(kEdges, kEdges), kVertices, kEdges, kVertices};
    const auto array = [&] { return ctx.upload<float>(eighths(kVertices * kChannels)); };
    const EdgeAttention<float> in{array(), array(), array(), 1, kChannels, 1, array()};
    attend_edges(ctx, in, lists, array());
    edge_attention_grad(ctx, in, lists, lists, array(), array(), array(), array(), array());
    for (Pooling kind : {Pooling::kMean, Pooling::kMax}) {
      int* winners = numbers(kVertices * kChannels, kEdges);
      reduce_edges(ctx, lists, kChannels, kind, array(), array(), winners);
      reduce_edges_grad(ctx, lists, lists, kChannels, kind, array(), winners, array());
    }
    ctx.download(in.q, 1);  // waits for a GPU, and reports its errors
  }
}

// The second point is nowhere. The first lies 1/4, 1/2 and 3/4 of the way between middles, and has three of its
// corners.
void check_corners() {
  Arena ctx;
  const PointsAmongVoxels in{ctx.upload<float>(std::vector<float>{3, 3, -4, 9, NAN, NAN, INFINITY, -INFINITY}), 2, 4};
  int *sites = ctx.scratch<int>(8), *owners = ctx.scratch<int>(16), *voxels = ctx.scratch<int>(16);
  float* weights = ctx.scratch<float>(16);
  std::vector<int> table(16, -1);
  table[2 * 0] = 5, table[2 * 1] = 6, table[2 * 4] = 7;
  lowest_corners(ctx, in, sites);
  corner_weights(ctx, in, ctx.upload<int>(table), owners, voxels, weights);
  EXPECT((ctx.download<int>(sites, 5) == std::vector{3, 0, -8, 4, -1}));
  EXPECT((ctx.download<int>(voxels, 5) == std::vector{5, 6, -1, -1, 7}));
  EXPECT((ctx.download<int>(owners + 7, 2) == std::vector{0, 1}));
  expect_near(weights, {3 / 13.0, 9 / 13.0, 0, 0, 1 / 13.0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0});
}

// Corners on the grid's planes, and faces with no area, leave every fragment's middle in its voxel.
void check_fragments() {
  constexpr int kFaces = 500, kVertices = 40;
  std::vector<double> positions = eighths(3 * kVertices);
  for (double& position : positions) position *= 4;
  std::vector<int> faces(3 * kFaces);
  for (int& corner : faces) corner = below(kVertices);
  const std::vector<Fragment> fragments = cut_faces(positions.data(), faces.data(), kFaces);
  EXPECT(fragments.size() > 10 * kFaces);
  for (const Fragment& fragment : fragments)
    for (int axis = 0; axis < 3; ++axis) {
      double middle = 0;
      for (int i = 0; i < 3; ++i) middle += fragment.weights[i] * positions[3 * faces[3 * fragment.face + i] + axis];
      EXPECT(std::abs(middle - fragment.voxel[axis] - 0.5) < 0.5 + 1e-5);
    }
}

int main() {
  check_corners();
  check_fragments();
  check_grouping();
  for_each_type([](auto zero) {
    using T = decltype(zero);
    for (int size : {1, 4, 7, 24, 32, 128, 132, 256}) check_attention<T>(size > 32 ? 1 : 3, size, 700);
    check_attention<T>(1, 32, 100000);
    for (int channels : {3, 12, 32}) check_reductions<T>(channels, 700);
    check_reductions<T>(8, 100000);
  });
  run_on_damaged_lists();
}
