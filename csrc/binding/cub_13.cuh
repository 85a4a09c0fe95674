// Stands in for <cub/cub.cuh> in the view of a CUDA 13 toolkit. It restores the names that Jittor's `where`,
// `softmax` and depthwise convolution use, which that release dropped.
#pragma once

#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/transform_iterator.h>

#include <cccl/cub/cub.cuh>
#include <cuda/ptx>

namespace cub {

using Max = ::cuda::maximum<>;

__device__ __forceinline__ unsigned LaneId() { return ::cuda::ptx::get_sreg_laneid(); }

template <class T>
using CountingInputIterator = thrust::counting_iterator<T>;

template <class T, class Function, class Iterator>
using TransformInputIterator = thrust::transform_iterator<Function, Iterator, T, T>;

}  // namespace cub
