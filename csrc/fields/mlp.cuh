// A perceptron without biases in one kernel. A warp takes 16 or 32 rows through every layer in its registers, and reads
// the packed weights through L1. Sums are float32, and each layer's result is rounded to T.
#pragma once

#include "fields/mlp_blocks.cuh"

namespace jsparse {

// Layer l has the weights [outputs of l, inputs of l]. Its blocks are numbered by row, after those of earlier layers.
// `Inputs` includes the padding.
template <class T_, int Inputs, int Width, int Hidden, int Outputs, Activation Inner, Activation Last>
struct Mlp {
  static_assert(sizeof(T_) == 2 && Inputs % 16 == 0 && Width % 16 == 0 && Hidden >= 1);
  static_assert(Inputs <= 128 && Width <= 128 && Outputs <= 128);
  using T = T_;
  static constexpr int kInputs = Inputs, kOutputs = Outputs, kHidden = Hidden, kLayers = Hidden + 1;
  static constexpr int kInBlocks = Inputs / 16, kBlocks = Width / 16, kOutBlocks = (Outputs + 15) / 16;
  static constexpr int kWeightBlocks = (kInBlocks + (Hidden - 1) * kBlocks + kOutBlocks) * kBlocks;
  static constexpr int kStack = Width <= 64 ? 2 : 1;  // blocks in a warp's strips
  static constexpr Activation kInner = Inner, kLast = Last;
  using Values = Strip<T, kStack>;
  using Sums = StripSums<T, kStack>;

  Array<Param, kLayers> weights;

  static JS_INLINE int in_blocks(int layer) { return layer ? kBlocks : kInBlocks; }
  static JS_INLINE int first_block(int layer) { return layer ? (kInBlocks + (layer - 1) * kBlocks) * kBlocks : 0; }
  static JS_INLINE int number(int layer, int out, int in) { return first_block(layer) + out * in_blocks(layer) + in; }

  static JS_INLINE int layer_of(int block) {
    int layer = 0;
    while (layer < Hidden && block >= first_block(layer + 1)) ++layer;
    return layer;
  }

  // The place of an entry of a block in its layer's weights, or -1 if it is padding.
  static JS_INLINE int place(int block, int row, int column) {
    const int layer = layer_of(block), across = in_blocks(layer), within = block - first_block(layer);
    row += within / across * 16, column += within % across * 16;
    return layer == Hidden && row >= Outputs ? -1 : row * across * 16 + column;
  }
};

// One BlockWords for each lane of each block: the operands of `x W^T` and, with two `sides`, then those of `dz W`.
template <class Net>
const BlockWords* pack_mlp(Context& ctx, Net net, int sides) {
  constexpr int kWords = Net::kWeightBlocks * 128;
  uint32_t* packed = ctx.scratch<uint32_t>(sides * kWords);
  for_each(
      ctx, sides, kWords, JS_LAMBDA(int side, int64_t i) {
        const int block = i / 128, lane = i / 4 % 32, word = i % 4;
        const int outer = column_at(word / 2 * 8 + lane / 4), inner = lane % 4 * 4 + word % 2 * 2;
        const Param weights = net.weights[Net::layer_of(block)];
        float pair[2];
        for (int e = 0; e < 2; ++e) {
          const int place = side ? Net::place(block, inner + e, outer) : Net::place(block, outer, inner + e);
          pair[e] = place < 0 ? 0.0f : weights.get<float>(place);
        }
        packed[side * kWords + i] = to_word<typename Net::T>(pair[0], pair[1]);
      });
  return reinterpret_cast<const BlockWords*>(packed);
}

// The sum of each strip of `x` times a block of weights. The blocks are `step` apart from block `first`. Here and
// below, `packed` already points at the lane's own words.
template <class T, int M, int N>
JS_DEVICE StripSums<T, M> multiply(const Strip<T, M> (&x)[N], const BlockWords* packed, int first, int step = 1) {
  StripSums<T, M> sums;
  JS_UNROLL
  for (int i = 0; i < N; ++i) sums.add(x[i], packed[32 * (first + i * step)]);
  return sums;
}

// Takes the strip of rows from `first` through the whole network.
template <class Net, class T>
JS_DEVICE void forward_strip(const BlockWords* packed, const StoredRows<T>& source, int64_t first, int64_t rows, T* y) {
  typename Net::Values inputs[Net::kInBlocks], x[Net::kBlocks], next[Net::kBlocks];
  source.read(first, rows, inputs);
  JS_UNROLL
  for (int out = 0; out < Net::kBlocks; ++out)
    x[out] = activated<Net::kInner>(multiply(inputs, packed, Net::number(0, out, 0)));
#pragma unroll 1
  for (int layer = 1; layer < Net::kHidden; ++layer) {
    JS_UNROLL
    for (int out = 0; out < Net::kBlocks; ++out)
      next[out] = activated<Net::kInner>(multiply(x, packed, Net::number(layer, out, 0)));
    JS_UNROLL
    for (int out = 0; out < Net::kBlocks; ++out) x[out] = next[out];
  }
#pragma unroll 1
  for (int out = 0; out < Net::kOutBlocks; ++out)
    store_strip(y, rows, Net::kOutputs, first, out,
                activated<Net::kLast>(multiply(x, packed, Net::number(Net::kHidden, out, 0))));
}

constexpr int kMlpThreads = 128, kMlpResident = 4;

// A warp asks L2 for the rows that are `ahead` of its own, since too few warps fit to hide the wait for memory.
template <class Net, class T>
__global__ void __launch_bounds__(kMlpThreads, kMlpResident)
    mlp_kernel(const BlockWords* packed, StoredRows<T> x, int64_t rows, int ahead, T* y) {
  sync_dependent_launch();
  const int64_t first = thread_index() / 32 * (16 * Net::kStack);
  x.prefetch(first + ahead, 16 * Net::kStack, rows);
  if (first < rows) forward_strip<Net>(packed + lane_id(), x, first, rows, y);
}

// `x` is [rows, columns], without the padding, and `y` is [rows, Net::kOutputs].
template <class Net, class T>
void mlp_forward(Context& ctx, const Net& net, const T* x, int columns, int64_t rows, T* y) {
  constexpr int kBytesAhead = 48 << 10;  // for each multiprocessor
  const int ahead = multiprocessors() * (kBytesAhead / sizeof(T) / Net::kInputs);
  const dim3 grid(ceil_div(rows, kMlpThreads / 32 * 16 * Net::kStack));
  launch<mlp_kernel<Net, T>>(ctx, {grid, kMlpThreads}, pack_mlp(ctx, net, 1), stored_rows(x, columns, 1), rows, ahead,
                             y);
}

}  // namespace jsparse
