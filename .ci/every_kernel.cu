// Instantiates every CUDA kernel for every type that it serves, so that a machine without a GPU can compile them.
#include "common/columns.h"
#include "common/cross_entropy.h"
#include "common/downsample.h"
#include "common/global_pool.h"
#include "common/hash.h"
#include "common/items.h"
#include "common/neighbours.h"
#include "common/norm_grad.h"
#include "common/optimizer.h"
#include "common/pairs.h"
#include "common/quantize.h"
#include "common/survey.h"
#include "cuda/conv.cuh"
#include "cuda/weight_grad.cuh"

namespace jsparse {

template <auto... Functions>
void keep() {
  static const void* volatile kept[] = {reinterpret_cast<const void*>(Functions)...};
  (void)kept[0];
}

template <class T>
void keep_features() {
  keep<conv<false, T>, weight_grad<false, T>, normalize<T>, norm_grad<T>, global_pool<T, T>, global_pool<T, Wide<T>>,
       global_pool_grad<T>, cross_entropy<T>, cross_entropy_grad<T>, step<T, Sgd>, step<T, Adam>, to_sites<4, T>,
       copy_columns<T>>();
}

void keep_all() {
  keep_features<__half>();
  keep_features<__nv_bfloat16>();
  keep_features<float>();
  keep_features<double>();
  keep<conv<true, float>, weight_grad<true, float>, make_tiles, list_pairs, group_items, sphash, spquery, spcount<int>,
       spcount<int64_t>, to_sites<4, int>, survey<4>, build_lookup<4>, neighbours<4>, invert, downsample<4>,
       unpack_sites<4>, group_points<4>, describe_voxels<4>, merge_points<float>, merge_points<int>, find_overflow,
       adjust_scale>();
}

}  // namespace jsparse
