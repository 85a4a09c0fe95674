// The gradients of the fused perceptron, in one kernel that computes the activations again and never stores them.
//
// A thread block takes tiles of 128 rows. Going back through a layer, each warp puts the transposes of its inputs and
// gradients in shared memory, and then sums its own blocks of the weight gradient over the whole tile. Each thread
// block keeps its own float32 totals, and these are added in a fixed order. Inputs and outputs are at most 128.
#pragma once

#include "cuda/mlp.cuh"

namespace jsparse {

constexpr int kTileBlocks = 8;  // down a tile

template <class Net>
struct MlpGrad {
  using T = typename Net::T;
  using Totals = Pack<float, 4>;  // two for each lane of each block of weights
  static constexpr int kWarps = kTileBlocks / Net::kStack;
  static constexpr int kResident = Net::kBlocks > 4 ? 1 : Net::kBlocks * Net::kHidden > 8 ? 2 : 3;

  Net net;
  const BlockWords* packed;
  StoredRows<T> x, dy;
  int64_t rows;
  T* dx;
  Totals* partial;
  bool shared_totals;

  // The BlockWords that the transposes of a layer's inputs take, and those of its gradients.
  JS_INLINE int input_room() const { return greater(net.in_blocks(0), net.in_blocks(1)) * kTileBlocks * 32; }
  JS_INLINE int grad_room() const {
    return greater(net.out_blocks(0), net.out_blocks(Net::kHidden)) * kTileBlocks * 32;
  }
};

// Stores the transposes of a strip, as B operands whose inner dimension is the rows.
template <class T, int M>
JS_DEVICE void stage_strip(BlockWords* room, int block, const Strip<T, M>& strip) {
  JS_UNROLL
  for (int m = 0; m < M; ++m) {
    BlockWords turned;
    JS_UNROLL
    for (int w = 0; w < 4; ++w) turned.at[w] = transpose_word(strip.words[m][w]);
    room[(block * kTileBlocks + threadIdx.x / 32 * M + m) * 32 + lane_id()] = turned;
  }
}

// Adds `dz^T x` over the staged tile to a layer's totals. Every thread of the block takes part.
template <class Net>
JS_DEVICE void add_weight_grad(const Net& net, int layer, const BlockWords* grads, const BlockWords* inputs,
                               Pack<float, 4>* totals) {
  using T = typename Net::T;
  const int across = net.in_blocks(layer);
  __syncthreads();
  for (int block = threadIdx.x / 32; block < net.out_blocks(layer) * across; block += MlpGrad<Net>::kWarps) {
    const BlockWords* dz = grads + block / across * kTileBlocks * 32 + lane_id();
    const BlockWords* x = inputs + block % across * kTileBlocks * 32 + lane_id();
    StripSums<T, 1> sums;
    JS_UNROLL
    for (int down = 0; down < kTileBlocks; ++down) {
      const BlockWords left = dz[32 * down];
      sums.add({{{left.at[0], left.at[2], left.at[1], left.at[3]}}}, x[32 * down]);
    }
    JS_UNROLL
    for (int half = 0; half < 2; ++half) {
      Pack<float, 4>* at = totals + ((net.first_block(layer) + block) * 2 + half) * 32 + lane_id();
      Pack<float, 4> total = *at;
      JS_UNROLL
      for (int e = 0; e < 4; ++e) total.at[e] += sums.at[0][half][e];
      *at = total;
    }
  }
  __syncthreads();
}

template <class Net>
JS_DEVICE void backward_tile(const MlpGrad<Net>& job, int64_t tile, BlockWords* inputs, BlockWords* grads,
                             Pack<float, 4>* totals) {
  using Values = typename Net::Values;
  using Sums = typename Net::Sums;
  constexpr int kBlocks = Net::kBlocks, kHidden = Net::kHidden, kStack = Net::kStack;
  const Net& net = job.net;
  const int64_t first = (tile * kTileBlocks + threadIdx.x / 32 * kStack) * 16;
  const BlockWords *packed = job.packed + lane_id(), *turned = packed + 32 * net.blocks();

  Values z[kHidden][kBlocks], x[kBlocks], dz[kBlocks];
  first_layer(net, packed, job.x, first, job.rows, [&](int out, const Sums& sums) { z[0][out] = sums.rounded(); });
  JS_UNROLL
  for (int layer = 1; layer <= kHidden; ++layer) {
    JS_UNROLL
    for (int in = 0; in < kBlocks; ++in) x[in] = activated(Net::kActivation, z[layer - 1][in]);
    if (layer == kHidden) break;
    JS_UNROLL
    for (int out = 0; out < kBlocks; ++out) z[layer][out] = layer_strip(net, packed, layer, out, x).rounded();
  }
  JS_UNROLL
  for (int in = 0; in < kBlocks; ++in) stage_strip(inputs, in, x[in]);

  Sums dx[kBlocks];
#pragma unroll 1
  for (int out = 0; out < net.out_blocks(kHidden); ++out) {
    Values dy = job.dy.template strip<kStack>(first, job.rows, out);
    if (net.last != Activation::kNone) {
      const Sums last = layer_strip(net, packed, kHidden, out, x);
      dy = Values::from([&](int v) { return dy[v] * activation_at(net.last, last[v]).slope; });
    }
    JS_UNROLL
    for (int w = 0; w < 4 * kStack; ++w)
      if (strip_row(first, w / 4 * 2 + w % 2) >= job.rows) dy.words[w / 4][w % 4] = 0;
    stage_strip(grads, out, dy);
    JS_UNROLL
    for (int in = 0; in < kBlocks; ++in) dx[in].add(dy, turned[32 * net.number(kHidden, out, in)]);
  }

  // Here dx is the gradient of the activations of `layer`, and the layer after it is staged.
  JS_UNROLL
  for (int layer = kHidden - 1; layer >= 0; --layer) {
    JS_UNROLL
    for (int out = 0; out < kBlocks; ++out) {
      const Values at = z[layer][out].afresh();
      dz[out] = Values::from([&](int v) { return dx[out][v] * activation_at(Net::kActivation, at[v]).slope; });
    }
    add_weight_grad(net, layer + 1, grads, inputs, totals);
    JS_UNROLL
    for (int out = 0; out < kBlocks; ++out) stage_strip(grads, out, dz[out]);
    if (layer == 0) break;
    JS_UNROLL
    for (int in = 0; in < kBlocks; ++in) {
      stage_strip(inputs, in, activated(Net::kActivation, z[layer - 1][in].afresh()));
      dx[in] = Sums{};
      JS_UNROLL
      for (int out = 0; out < kBlocks; ++out) dx[in].add(dz[out], turned[32 * net.number(layer, out, in)]);
    }
  }

#pragma unroll 1
  for (int in = 0; in < net.in_blocks(0); ++in) {
    stage_strip(inputs, in, job.x.template strip<kStack>(first, job.rows, in));
    if (!job.dx) continue;
    Sums sums;
    JS_UNROLL
    for (int out = 0; out < kBlocks; ++out) sums.add(dz[out], turned[32 * net.number(0, out, in)]);
    store_strip(job.dx, job.rows, job.x.columns, first, in, sums.rounded());
  }
  add_weight_grad(net, 0, grads, inputs, totals);
}

template <class Net>
__global__ void __launch_bounds__(32 * MlpGrad<Net>::kWarps, MlpGrad<Net>::kResident)
    mlp_grad_kernel(const __grid_constant__ MlpGrad<Net> job) {
  using Totals = Pack<float, 4>;
  extern __shared__ BlockWords mlp_room[];
  await_inputs();
  const int count = job.net.blocks() * 64;
  BlockWords* grads = mlp_room + job.input_room();
  Totals* partial = job.partial + int64_t(blockIdx.x) * count;
  Totals* totals = job.shared_totals ? reinterpret_cast<Totals*>(grads + job.grad_room()) : partial;
  for (int i = threadIdx.x; i < count; i += blockDim.x) totals[i] = Totals{};
  for (int64_t tile = blockIdx.x; tile * kTileBlocks * 16 < job.rows; tile += gridDim.x)
    backward_tile(job, tile, mlp_room, grads, totals);
  if (job.shared_totals)
    for (int i = threadIdx.x; i < count; i += blockDim.x) partial[i] = totals[i];
}

template <class Net>
void merge_mlp_grads(Context& ctx, Net net, const float* partial, int parts, Array<Param, Net::kLayers> grads) {
  const int count = net.blocks() * 256;
  for_each(
      ctx, count, JS_LAMBDA(int64_t i) {
        const int block = i / 256, half = i / 128 % 2, lane = i / 4 % 32, e = i % 4;
        const int place = net.place(block, column_at(e / 2 * 8 + lane / 4), column_at(half * 8 + lane % 4 * 2 + e % 2));
        if (place < 0) return;
        float sum = 0;
#pragma unroll 16
        for (int64_t part = 0; part < parts; ++part) sum += partial[part * count + i];
        grads[net.layer_of(block)].set(place, sum);
      });
}

// `x` and `dx` are [rows, columns], without the padding. `dx` may be null.
template <class Net, class T>
void mlp_backward(Context& ctx, const Net& net, const T* x, int columns, const T* dy, int64_t rows, T* dx,
                  const Array<Param, Net::kLayers>& grads) {
  using Job = MlpGrad<Net>;
  constexpr int kSharedLimit = 64 << 10;  // all that sm_75 has
  const int parts = lesser<int64_t>(ceil_div(rows, 16 * kTileBlocks), Job::kResident * multiprocessors());
  Job job{net, pack_mlp(ctx, net, 2), stored_rows(x, columns, 1), stored_rows(dy, net.outputs, 0), rows, dx};
  job.partial = ctx.scratch<typename Job::Totals>(int64_t(parts) * net.blocks() * 64);
  const int staged = (job.input_room() + job.grad_room()) * sizeof(BlockWords),
            totals = net.blocks() * 256 * sizeof(float);
  job.shared_totals = staged + totals <= kSharedLimit;
  launch<mlp_grad_kernel<Net>>(ctx, {dim3(parts), 32 * Job::kWarps, staged + (job.shared_totals ? totals : 0)}, job);
  merge_mlp_grads(ctx, net, reinterpret_cast<const float*>(job.partial), parts, grads);
}

}  // namespace jsparse
