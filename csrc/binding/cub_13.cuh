// Stands in for <cub/cub.cuh> in the view of a CUDA 13 toolkit. It restores the names that Jittor's `where` and
// `softmax` use, which that release dropped.
#pragma once

#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/transform_iterator.h>

#include <cccl/cub/cub.cuh>

namespace cub {

using Max = ::cuda::maximum<>;

template <class T>
using CountingInputIterator = thrust::counting_iterator<T>;

template <class T, class Function, class Iterator>
using TransformInputIterator = thrust::transform_iterator<Function, Iterator, T, T>;

}  // namespace cub
