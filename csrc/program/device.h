// Memory on either device, and copies to and from the host. CUDA's driver is loaded by name, so nothing links to it.
#pragma once

#include <dlfcn.h>

#include <cstdlib>
#include <memory>

#include "core/base.h"
#include "registry/error.h"

namespace jsparse::program {

// Calls a function of the driver. Handles, addresses and sizes are all passed as 64 bits.
template <class... Arguments>
int try_driver(const char* name, Arguments... arguments) {
  constexpr int kNotFound = 500;  // CUDA_ERROR_NOT_FOUND
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  const auto function = reinterpret_cast<int (*)(Arguments...)>(driver ? dlsym(driver, name) : nullptr);
  return function ? function(arguments...) : kNotFound;
}

template <class... Arguments>
void call_driver(const char* name, Arguments... arguments) {
  if (const int code = try_driver(name, arguments...)) {
    const char* reason = "there is no NVIDIA driver for CUDA 11.2 or later";
    try_driver("cuGetErrorString", code, &reason);
    fail(JSPARSE_DEVICE_ERROR, "%s failed: %s", name, reason ? reason : "unknown error");
  }
}

// A device, with the stream and the allocator of a call.
struct Device {
  static constexpr size_t kLineBytes = 64;
  jsparse_device kind = JSPARSE_CPU;
  jsparse_context context{};
  std::shared_ptr<void> allocator = nullptr;  // keeps the library's own alive, for as long as any of its blocks

  bool is_gpu() const { return kind == JSPARSE_CUDA; }

  // A thread that hasn't chosen a card gets the first, as in CUDA's runtime.
  void make_current() const {
    void* current = nullptr;
    if (!is_gpu() || (!try_driver("cuCtxGetCurrent", &current) && current)) return;
    call_driver("cuInit", 0);
    call_driver("cuDevicePrimaryCtxRetain", &current, 0);
    call_driver("cuCtxSetCurrent", current);
  }

  void* allocate(size_t bytes) const {
    void* block = nullptr;
    if (context.allocate)
      block = context.allocate(context.state, bytes);
    else if (!is_gpu())
      block = std::aligned_alloc(kLineBytes, round_up(bytes, kLineBytes));
    else if (try_driver("cuMemAllocAsync", &block, bytes, context.stream))
      block = nullptr;
    if (!block) fail(JSPARSE_OUT_OF_MEMORY, "can't allocate %zu bytes", bytes);
    return block;
  }

  void release(void* block) const {
    if (context.allocate) return context.release(context.state, block);
    is_gpu() ? void(try_driver("cuMemFreeAsync", block, context.stream)) : std::free(block);
  }

  // `from` may change as soon as this returns.
  void upload(void* to, const void* from, size_t bytes) const {
    if (!bytes) return;
    is_gpu() ? call_driver("cuMemcpyHtoDAsync_v2", to, from, bytes, context.stream)
             : void(std::memcpy(to, from, bytes));
  }

  // Waits for the stream.
  void download(void* to, const void* from, size_t bytes) const {
    if (!bytes) return wait();
    is_gpu() ? call_driver("cuMemcpyDtoHAsync_v2", to, from, bytes, context.stream)
             : void(std::memcpy(to, from, bytes));
    wait();
  }

  void copy(void* to, const void* from, size_t bytes) const {
    if (!bytes) return;
    is_gpu() ? call_driver("cuMemcpyDtoDAsync_v2", to, from, bytes, context.stream)
             : void(std::memcpy(to, from, bytes));
  }

  void wait() const {
    if (is_gpu()) call_driver("cuStreamSynchronize", context.stream);
  }
};

}  // namespace jsparse::program
