// A perceptron without biases in one kernel. A warp takes 16 or 32 rows through every layer in its registers, and reads
// the packed weights through L1. Sums are float32, and each layer's result is rounded to T.
#pragma once

#include "cuda/mlp_blocks.cuh"

namespace jsparse {

// Layer l has the weights [outputs of l, inputs of l]. Its blocks are numbered by row, after those of earlier layers.
template <class T_, int Width, int Hidden, Activation HiddenActivation>
struct Mlp {
  static_assert(sizeof(T_) == 2 && Width % 16 == 0 && Width <= 128 && Hidden >= 1);
  using T = T_;
  static constexpr int kBlocks = Width / 16, kHidden = Hidden, kLayers = Hidden + 1;
  static constexpr int kStack = Width <= 64 ? 2 : 1;  // blocks in a warp's strips
  static constexpr Activation kActivation = HiddenActivation;
  using Values = Strip<T, kStack>;
  using Sums = StripSums<T, kStack>;

  int inputs, outputs;  // inputs include the padding, to a multiple of 16
  Activation last;
  Array<Param, kLayers> weights;

  JS_INLINE int in_blocks(int layer) const { return layer ? Width / 16 : inputs / 16; }
  JS_INLINE int out_blocks(int layer) const { return layer < Hidden ? Width / 16 : (outputs + 15) / 16; }
  JS_INLINE int first_block(int layer) const { return layer ? (inputs / 16 + (layer - 1) * kBlocks) * kBlocks : 0; }
  JS_INLINE int blocks() const { return first_block(Hidden) + out_blocks(Hidden) * kBlocks; }
  JS_INLINE int number(int layer, int out, int in) const { return first_block(layer) + out * in_blocks(layer) + in; }

  JS_INLINE int layer_of(int block) const {
    int layer = 0;
    while (layer < Hidden && block >= first_block(layer + 1)) ++layer;
    return layer;
  }

  // The place of an entry of a block in its layer's weights, or -1 if it is padding.
  JS_INLINE int place(int block, int row, int column) const {
    const int layer = layer_of(block), across = in_blocks(layer), within = block - first_block(layer);
    row += within / across * 16, column += within % across * 16;
    return layer == Hidden && row >= outputs ? -1 : row * across * 16 + column;
  }
};

// One BlockWords for each lane of each block: the operands of `x W^T` and, with two `sides`, then those of `dz W`.
template <class Net>
const BlockWords* pack_mlp(Context& ctx, Net net, int sides) {
  const int words = net.blocks() * 128;
  uint32_t* packed = ctx.scratch<uint32_t>(sides * words);
  for_each(
      ctx, sides, words, JS_LAMBDA(int side, int64_t i) {
        const int block = i / 128, lane = i / 4 % 32, word = i % 4;
        const int outer = column_at(word / 2 * 8 + lane / 4), inner = lane % 4 * 4 + word % 2 * 2;
        const Param weights = net.weights[net.layer_of(block)];
        float pair[2];
        for (int e = 0; e < 2; ++e) {
          const int place = side ? net.place(block, inner + e, outer) : net.place(block, outer, inner + e);
          pair[e] = place < 0 ? 0.0f : weights.get<float>(place);
        }
        packed[side * words + i] = to_word<typename Net::T>(pair[0], pair[1]);
      });
  return reinterpret_cast<const BlockWords*>(packed);
}

// In the functions below, `packed` already points at the lane's own words. done(out, sums) gets each strip of the
// result.
template <class Net, class Source, class Done>
JS_DEVICE void first_layer(const Net& net, const BlockWords* packed, const Source& source, int64_t first, int64_t rows,
                           Done done) {
  typename Net::Sums sums[Net::kBlocks];
  const int blocks = net.in_blocks(0);
#pragma unroll 1
  for (int in = 0; in < blocks; in += Source::kAhead) {
    typename Net::Values x[Source::kAhead];
    JS_UNROLL
    for (int a = 0; a < Source::kAhead; ++a)
      x[a] = source.template strip<Net::kStack>(first, rows, lesser(in + a, blocks - 1));
    JS_UNROLL
    for (int a = 0; a < Source::kAhead; ++a) {
      if (in + a >= blocks) continue;
      JS_UNROLL
      for (int out = 0; out < Net::kBlocks; ++out) sums[out].add(x[a], packed[32 * net.number(0, out, in + a)]);
    }
  }
  JS_UNROLL
  for (int out = 0; out < Net::kBlocks; ++out) done(out, sums[out]);
}

// One strip of a later layer, before its activation.
template <class Net>
JS_DEVICE typename Net::Sums layer_strip(const Net& net, const BlockWords* packed, int layer, int out,
                                         const typename Net::Values (&x)[Net::kBlocks]) {
  typename Net::Sums sums;
  packed += 32 * (net.first_block(layer) + out * Net::kBlocks);
  JS_UNROLL
  for (int in = 0; in < Net::kBlocks; ++in) sums.add(x[in], packed[32 * in]);
  return sums;
}

constexpr int kMlpThreads = 128;

template <class Net, class Source>
__global__ void __launch_bounds__(kMlpThreads)
    mlp_kernel(const __grid_constant__ Net net, const BlockWords* packed, const __grid_constant__ Source source,
               int64_t rows, typename Net::T* y) {
  await_inputs();
  const int64_t first = thread_index() / 32 * (16 * Net::kStack);
  if (first >= rows) return;
  packed += lane_id();
  typename Net::Values x[Net::kBlocks], next[Net::kBlocks];
  first_layer(net, packed, source, first, rows,
              [&](int out, const auto& z) { x[out] = activated(Net::kActivation, z); });
#pragma unroll 1
  for (int layer = 1; layer < Net::kHidden; ++layer) {
    JS_UNROLL
    for (int out = 0; out < Net::kBlocks; ++out)
      next[out] = activated(Net::kActivation, layer_strip(net, packed, layer, out, x));
    JS_UNROLL
    for (int out = 0; out < Net::kBlocks; ++out) x[out] = next[out];
  }
#pragma unroll 1
  for (int out = 0; out < net.out_blocks(Net::kHidden); ++out) {
    const typename Net::Sums z = layer_strip(net, packed, Net::kHidden, out, x);
    store_strip(y, rows, net.outputs, first, out, net.last == Activation::kNone ? z.rounded() : activated(net.last, z));
  }
}

// `source` is StoredRows or EncodedRows, and `y` is [rows, net.outputs].
template <class Net, class Source>
void mlp_forward(Context& ctx, const Net& net, const Source& source, int64_t rows, typename Net::T* y) {
  const BlockWords* packed = pack_mlp(ctx, net, 1);
  const dim3 grid(ceil_div(rows, kMlpThreads / 32 * 16 * Net::kStack));
  launch<mlp_kernel<Net, Source>>(ctx, {grid, kMlpThreads}, net, packed, source, rows, y);
}

}  // namespace jsparse
