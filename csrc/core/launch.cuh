// The one way that kernels are launched.
//
// JSPARSE_SM names the instruction tier (75, 80 or 90). It may be lower than the card's, so one card tests them all.
#pragma once

#include "core/base.h"

#ifndef JSPARSE_SM
#error "Define JSPARSE_SM as 75, 80 or 90"
#endif

namespace jsparse {

constexpr unsigned kAllLanes = 0xffffffffu;

// The shared memory that a block can have on every card of the tier. On the sm_80 tier, the RTX cards have the least.
constexpr int kTierSharedBytes = (JSPARSE_SM >= 90 ? 227 : JSPARSE_SM >= 80 ? 99 : 64) << 10;

inline void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(std::string("JSparse kernel: ") + cudaGetErrorString(status));
}

// Kernels are chosen by it. Tests define JSPARSE_MULTIPROCESSORS, so that small inputs reach those for large ones.
static inline int multiprocessors() {
#ifdef JSPARSE_MULTIPROCESSORS
  return JSPARSE_MULTIPROCESSORS;
#else
  static const int count = [] {
    int device, value;
    check(cudaGetDevice(&device));
    check(cudaDeviceGetAttribute(&value, cudaDevAttrMultiProcessorCount, device));
    return value;
  }();
  return count;
#endif
}

// With sm_90's programmatic dependent launch, a kernel is scheduled while the one before it drains. So every kernel
// calls this before it touches global memory, and none reads through `__restrict__` or `__ldg`, whose loads the
// compiler may move above the wait. Cooperative launches don't overlap, and needn't call it.
JS_DEVICE void sync_dependent_launch() {
#if JSPARSE_SM >= 90 && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

struct Launch {
  dim3 grid, block;
  int shared_bytes = 0;
  bool cooperative = false;  // the kernel synchronizes its whole grid
};

// Does nothing for an empty grid. The function is static because each operator is a shared library with its own
// copy of the kernel, and so needs its own `allowed`.
template <auto Kernel, class... Args>
static void launch(Context& ctx, const Launch& shape, const Args&... args) {
  if (!shape.grid.x || !shape.grid.y || !shape.grid.z) return;
  static int allowed = 48 << 10;
  if (shape.shared_bytes > allowed) {
    // A card with more memory must refuse what the others of the tier would.
    cudaFuncAttributes attributes;
    check(cudaFuncGetAttributes(&attributes, Kernel));
    if (shape.shared_bytes + attributes.sharedSizeBytes > kTierSharedBytes) check(cudaErrorLaunchOutOfResources);
    check(cudaFuncSetAttribute(Kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shape.shared_bytes));
    allowed = shape.shared_bytes;
  }
  void* pointers[] = {const_cast<Args*>(&args)...};
  const void* kernel = reinterpret_cast<const void*>(static_cast<void (*)(Args...)>(Kernel));
  if (shape.cooperative)
    return check(
        cudaLaunchCooperativeKernel(kernel, shape.grid, shape.block, pointers, shape.shared_bytes, ctx.stream));
#if JSPARSE_SM >= 90
  cudaLaunchAttribute overlap;
  overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  overlap.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{shape.grid, shape.block, size_t(shape.shared_bytes), ctx.stream, &overlap, 1};
  check(cudaLaunchKernelExC(&config, kernel, pointers));
#else
  check(cudaLaunchKernel(kernel, shape.grid, shape.block, pointers, shape.shared_bytes, ctx.stream));
#endif
}

}  // namespace jsparse
