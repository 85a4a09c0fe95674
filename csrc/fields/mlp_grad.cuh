// The gradients of the fused perceptron, in one kernel that computes the activations again and never stores them.
//
// A thread block takes tiles of 128 rows. Going back through a layer, each warp puts its inputs and gradients in shared
// memory, and then sums its own blocks of the weight gradient over the whole tile. Each thread block keeps its own
// float32 totals, and these are added in a fixed order.
#pragma once

#include "fields/mlp.cuh"

namespace jsparse {

constexpr int kTileBlocks = 8;  // down a tile

using Totals = Pack<float, 4>;  // two for each lane of each block of weights

// What the backward pass keeps of a hidden layer's strip: its sums or, for ReLU, the activations themselves.
template <class Net>
class KeptStrip {
 public:
  using Values = typename Net::Values;

  JS_DEVICE void keep(const typename Net::Sums& z) { kept_ = kRelu ? activated<Activation::kRelu>(z) : z.rounded(); }
  JS_DEVICE Values activations() const { return kRelu ? kept_ : activated<Net::kInner>(kept_.afresh()); }

  // The gradient of the sums, from that of the activations.
  JS_DEVICE Values back(const typename Net::Sums& dx) const {
    if constexpr (kRelu) {
      Values dz = dx.rounded();
      JS_UNROLL
      for (int w = 0; w < 4 * Net::kStack; ++w) dz.words[w / 4][w % 4] &= nonzero_halves(kept_.words[w / 4][w % 4]);
      return dz;
    } else {
      const Values z = kept_.afresh();
      return Values::from([&](int v) { return dx[v] * activation_at(Net::kInner, z[v]).slope; });
    }
  }

 private:
  static constexpr bool kRelu = Net::kInner == Activation::kRelu;
  Values kept_;
};

// Puts a strip of the warp's rows in column `block` of a tile.
template <class T, int M>
JS_DEVICE void stage_strip(BlockWords* tile, int block, const Strip<T, M>& strip) {
  JS_UNROLL
  for (int m = 0; m < M; ++m) store_block(tile + (block * kTileBlocks + threadIdx.x / 32 * M + m) * 32, strip.words[m]);
}

// A warp's part of the gradient of High x Across blocks of weights: groups of Outs x Ins blocks.
template <class Net, int High, int Across, int Outs, int Ins>
class LayerGrad {
  static constexpr int kWarps = kTileBlocks / Net::kStack, kGroups = High / Outs * (Across / Ins);
  static constexpr int kRounds = ceil_div(kGroups, kWarps), kParts = 2 * Outs * Ins;

 public:
  static constexpr int kRegisters = 4 * kRounds * kParts;

  // Adds `dz^T x` over the staged tile to the layer's totals, or to those that are `Held` in registers. Every thread of
  // the block takes part.
  template <bool Held>
  JS_DEVICE void add(const BlockWords* grads, const BlockWords* inputs, Totals* totals) {
    __syncthreads();
#pragma unroll(Held ? kRounds : 1)
    for (int round = 0; round < kRounds; ++round) {
      if (!has_group(round)) break;
      StripSums<typename Net::T, Outs> sums[Ins];
      JS_UNROLL
      for (int down = 0; down < kTileBlocks; ++down) {
        Strip<typename Net::T, Outs> dz;
        JS_UNROLL
        for (int o = 0; o < Outs; ++o) {
          const BlockWords words = load_turned(grads + ((out(round) + o) * kTileBlocks + down) * 32);
          JS_UNROLL
          for (int w = 0; w < 4; ++w) dz.words[o][w] = words.at[w % 2 * 2 + w / 2];
        }
        JS_UNROLL
        for (int i = 0; i < Ins; ++i)
          sums[i].add(dz, load_turned(inputs + ((in(round) + i) * kTileBlocks + down) * 32));
      }
      JS_UNROLL
      for (int part = 0; part < kParts; ++part) {
        Totals total = Held ? held_[round][part] : totals[place(round, part)];
        JS_UNROLL
        for (int e = 0; e < 4; ++e) total.at[e] += sums[part / 2 % Ins].at[part / 2 / Ins][part % 2][e];
        (Held ? held_[round][part] : totals[place(round, part)]) = total;
      }
    }
    __syncthreads();
  }

  // Sets the layer's totals to the held ones, which start at zero.
  JS_DEVICE void write(Totals* totals) const {
    JS_UNROLL
    for (int i = 0; i < kRounds * kParts; ++i)
      if (has_group(i / kParts)) totals[place(i / kParts, i % kParts)] = held_[i / kParts][i % kParts];
  }

 private:
  static JS_DEVICE unsigned group(int round) { return round * kWarps + threadIdx.x / 32; }
  static JS_DEVICE bool has_group(int round) { return kGroups % kWarps == 0 || group(round) < kGroups; }
  static JS_DEVICE int out(int round) { return group(round) / (Across / Ins) * Outs; }
  static JS_DEVICE int in(int round) { return group(round) % (Across / Ins) * Ins; }
  static JS_DEVICE int place(int round, int part) {
    return (((out(round) + part / 2 / Ins) * Across + in(round) + part / 2 % Ins) * 2 + part % 2) * 32 + lane_id();
  }

  Totals held_[kRounds][kParts] = {};
};

// A warp's part of all the weight gradients.
template <class Net>
struct WeightGrads {
  static constexpr int kBlocks = Net::kBlocks, kGroup = kBlocks >= 4 ? 2 : 1;  // as large as leaves work for every warp
  using First = LayerGrad<Net, kBlocks, Net::kInBlocks, kGroup, 1>;
  using Inner = LayerGrad<Net, kBlocks, kBlocks, kGroup, kGroup>;
  using Last = LayerGrad<Net, Net::kOutBlocks, kBlocks, 1, 1>;
  static constexpr bool kHeld = First::kRegisters + (Net::kHidden - 1) * Inner::kRegisters + Last::kRegisters <= 64;

  First first;
  Inner inner[Net::kHidden];  // by layer, from 1
  Last last;

  static JS_DEVICE Totals* of_layer(Totals* totals, int layer) { return totals + 64 * Net::first_block(layer); }

  JS_DEVICE void add(int layer, const BlockWords* grads, const BlockWords* inputs, Totals* totals) {
    if (layer == 0)
      first.template add<kHeld>(grads, inputs, totals);
    else if (layer < Net::kHidden)
      inner[layer].template add<kHeld>(grads, inputs, of_layer(totals, layer));
    else
      last.template add<kHeld>(grads, inputs, of_layer(totals, layer));
  }

  JS_DEVICE void write(Totals* totals) const {
    first.write(totals);
    JS_UNROLL
    for (int layer = 1; layer < Net::kHidden; ++layer) inner[layer].write(of_layer(totals, layer));
    last.write(of_layer(totals, Net::kHidden));
  }
};

template <class Net>
struct MlpGrad {
  using T = typename Net::T;
  static constexpr int kThreads = 32 * kTileBlocks / Net::kStack, kResident = Net::kBlocks > 4   ? 1
                                                                              : Net::kBlocks > 2 ? 2
                                                                                                 : 3;

  // The BlockWords that a layer's staged inputs take, and those of its gradients.
  static constexpr int kInputRoom = greater(Net::kInBlocks, Net::kBlocks) * kTileBlocks * 32;
  static constexpr int kGradRoom = greater(Net::kOutBlocks, Net::kBlocks) * kTileBlocks * 32;

  const BlockWords* packed;
  StoredRows<T> x, dy;
  int64_t rows;
  T* dx;
  Totals* partial;
};

template <class Net>
JS_DEVICE void backward_tile(const MlpGrad<Net>& job, int64_t first, BlockWords* inputs, BlockWords* grads,
                             WeightGrads<Net>& weights, Totals* totals) {
  using Values = typename Net::Values;
  constexpr int kBlocks = Net::kBlocks, kHidden = Net::kHidden;
  const BlockWords *packed = job.packed + lane_id(), *turned = packed + 32 * Net::kWeightBlocks;

  KeptStrip<Net> kept[kHidden][kBlocks];
  Values given[Net::kInBlocks], dy[Net::kOutBlocks], x[kBlocks], dz[kBlocks], next[kBlocks];
  job.x.read(first, job.rows, given);
  if (Net::kOutBlocks <= 2) job.dy.read(first, job.rows, dy);  // early, where registers allow
  JS_UNROLL
  for (int layer = 0; layer < kHidden; ++layer) {
    JS_UNROLL
    for (int out = 0; out < kBlocks; ++out)
      kept[layer][out].keep(layer ? multiply(x, packed, Net::number(layer, out, 0))
                                  : multiply(given, packed, Net::number(0, out, 0)));
    JS_UNROLL
    for (int out = 0; out < kBlocks; ++out) x[out] = kept[layer][out].activations();
  }

  if (Net::kOutBlocks > 2) job.dy.read(first, job.rows, dy);
  JS_UNROLL
  for (int out = 0; out < Net::kOutBlocks; ++out) {
    if constexpr (Net::kLast != Activation::kNone) {
      const typename Net::Sums z = multiply(x, packed, Net::number(kHidden, out, 0));
      dy[out] = Values::from([&](int v) { return dy[out][v] * activation_at(Net::kLast, z[v]).slope; });
    }
    JS_UNROLL
    for (int w = 0; w < 4 * Net::kStack; ++w)
      if (strip_row(first, w / 4 * 2 + w % 2) >= job.rows) dy[out].words[w / 4][w % 4] = 0;
    stage_strip(grads, out, dy[out]);
  }

  // Here the gradient of the sums of `layer` is staged, and is in dy or dz.
  JS_UNROLL
  for (int layer = kHidden; layer > 0; --layer) {
    JS_UNROLL
    for (int in = 0; in < kBlocks; ++in) {
      const int block = Net::number(layer, 0, in);
      stage_strip(inputs, in, layer == kHidden ? x[in] : kept[layer - 1][in].activations());
      next[in] = kept[layer - 1][in].back(layer == kHidden ? multiply(dy, turned, block, kBlocks)
                                                           : multiply(dz, turned, block, kBlocks));
    }
    weights.add(layer, grads, inputs, totals);
    JS_UNROLL
    for (int out = 0; out < kBlocks; ++out) stage_strip(grads, out, dz[out] = next[out]);
  }

  if (Net::kInBlocks > 2) job.x.read(first, job.rows, given);  // too many to have kept
  JS_UNROLL
  for (int in = 0; in < Net::kInBlocks; ++in) {
    stage_strip(inputs, in, given[in]);
    if (job.dx)
      store_strip(job.dx, job.rows, job.x.columns, first, in, multiply(dz, turned, in, Net::kInBlocks).rounded());
  }
  weights.add(0, grads, inputs, totals);
}

template <class Net>
__global__ void __launch_bounds__(MlpGrad<Net>::kThreads, MlpGrad<Net>::kResident)
    mlp_grad_kernel(const __grid_constant__ MlpGrad<Net> job) {
  constexpr int kRows = 16 * Net::kStack, kTotals = 64 * Net::kWeightBlocks;
  extern __shared__ BlockWords mlp_room[];
  sync_dependent_launch();
  Totals* totals = job.partial + int64_t(blockIdx.x) * kTotals;
  WeightGrads<Net> weights;
  if (!weights.kHeld)
    for (int i = threadIdx.x; i < kTotals; i += blockDim.x) totals[i] = Totals{};
  const int step = gridDim.x * kTileBlocks * 16;
  for (int64_t tile = blockIdx.x * kTileBlocks * 16; tile < job.rows; tile += step) {
    const int64_t first = tile + threadIdx.x / 32 * kRows;
    job.x.prefetch(first + step, kRows, job.rows), job.dy.prefetch(first + step, kRows, job.rows);
    backward_tile(job, first, mlp_room, mlp_room + job.kInputRoom, weights, totals);
  }
  if (weights.kHeld) weights.write(totals);
}

// Four lanes share the parts of each weight.
template <class Net>
void merge_mlp_grads(Context& ctx, const float* partial, int parts, Array<Param, Net::kLayers> grads) {
  constexpr int kCount = Net::kWeightBlocks * 256;
  for_each(
      ctx, 4 * kCount, JS_LAMBDA(int64_t thread) {
        const int i = thread / 32 * 8 + thread % 8, block = i / 256, half = i / 128 % 2, lane = i / 4 % 32, e = i % 4;
        float sum = 0;
#pragma unroll 16
        for (int64_t part = lane_id() / 8; part < parts; part += 4) sum += partial[part * kCount + i];
        sum += __shfl_xor_sync(kAllLanes, sum, 8);
        sum += __shfl_xor_sync(kAllLanes, sum, 16);
        const int place =
            Net::place(block, column_at(e / 2 * 8 + lane / 4), column_at(half * 8 + lane % 4 * 2 + e % 2));
        if (place >= 0 && lane_id() < 8) grads[Net::layer_of(block)].set(place, sum);
      });
}

// `x` and `dx` are [rows, columns], without the padding. `dx` may be null.
template <class Net, class T>
void mlp_backward(Context& ctx, const Net& net, const T* x, int columns, const T* dy, int64_t rows, T* dx,
                  const Array<Param, Net::kLayers>& grads) {
  using Job = MlpGrad<Net>;
  constexpr int kSharedBytes = (Job::kInputRoom + Job::kGradRoom) * sizeof(BlockWords);
  static_assert(kSharedBytes <= 64 << 10, "more than sm_75 has");
  const int parts = lesser<int64_t>(ceil_div(rows, 16 * kTileBlocks), Job::kResident * multiprocessors());
  Totals* partial = ctx.scratch<Totals>(int64_t(parts) * Net::kWeightBlocks * 64);
  const Job job{
      pack_mlp(ctx, net, 2), stored_rows(x, columns, 1), stored_rows(dy, Net::kOutputs, 0), rows, dx, partial};
  launch<mlp_grad_kernel<Net>>(ctx, {dim3(parts), Job::kThreads, kSharedBytes}, job);
  merge_mlp_grads<Net>(ctx, reinterpret_cast<const float*>(partial), parts, grads);
}

}  // namespace jsparse
