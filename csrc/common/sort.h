// sort(ctx, keys, n, bits, order): a stable sort of unsigned keys that are below 2^bits.
//
// It overwrites `keys` and returns the sorted keys, which lie there or in scratch memory. If `order` isn't null,
// order[i] becomes the original position of the i-th key.
#pragma once

#ifdef __CUDACC__
#include "cuda/sort.cuh"
#else
#include "cpu/sort.h"
#endif
