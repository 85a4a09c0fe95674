// An encoding and a perceptron in one kernel.
//
// A warp encodes its rows into shared memory, two columns at a time, and then takes them through the network. It has as
// many rows as fit, so that the whole GPU is at about the same level of a grid, and that level stays in L2.
#pragma once

#include "fields/field.h"
#include "fields/mlp.cuh"

namespace jsparse {

// The values of a row in shared memory. The gap after it spreads a column over the banks.
template <class Net>
constexpr int kEncodedStride = Net::kInputs + 4;

// `span` is the rows of a warp, a multiple of 32.
template <class Net, class Encoding, class T>
__global__ void __launch_bounds__(kMlpThreads, kMlpResident)
    field_kernel(const BlockWords* packed, const __grid_constant__ Encoding encoding, const float* x, int dims,
                 int64_t rows, int span, T* y) {
  constexpr int kStride = kEncodedStride<Net>;
  extern __shared__ BlockWords field_room[];
  sync_dependent_launch();
  const int64_t first = thread_index() / 32 * span;
  const int count = lesser<int64_t>(span, rows - first);
  T* encoded = reinterpret_cast<T*>(field_room) + threadIdx.x / 32 * span * kStride;
#pragma unroll 1
  for (int column = 0; column < Net::kInputs; column += 2) {
#pragma unroll 1
    for (int start = 0; start < count; start += 32) {
      const int row = start + lane_id();
      const Array<float, 2> pair = padded_pair(encoding, x + (first + lesser(row, count - 1)) * dims, column, true);
      *reinterpret_cast<uint32_t*>(encoded + row * kStride + column) = to_word<T>(pair[0], pair[1]);
    }
  }
  __syncwarp();
#pragma unroll 1
  for (int row = 0; row < count; row += 16 * Net::kStack)
    forward_strip<Net, T>(packed + lane_id(), {encoded, kStride, 1, true}, row, count, y + first * Net::kOutputs);
}

// `x` is [rows, dims], and `y` is [rows, Net::kOutputs].
template <class Net, class Encoding, class T>
void field_forward(Context& ctx, const Net& net, const Encoding& encoding, const float* x, int dims, int64_t rows,
                   T* y) {
  constexpr int kWarps = kMlpThreads / 32, kRowBytes = kEncodedStride<Net> * sizeof(T), kWarpBytes = 9 << 10;
  const int64_t one_wave = ceil_div(rows, 32 * kWarps * kMlpResident * multiprocessors());
  const int span = 32 * std::clamp<int64_t>(one_wave, 1, kWarpBytes / (32 * kRowBytes));
  const Launch shape{dim3(ceil_div(rows, kWarps * span)), kMlpThreads, kWarps * span * kRowBytes};
  launch<field_kernel<Net, Encoding, T>>(ctx, shape, pack_mlp(ctx, net, 1), encoding, x, dims, rows, span, y);
}

}  // namespace jsparse
