// CUDA's driver. It is loaded by name, so that nothing links to it.
#pragma once

#include <dlfcn.h>

#include "registry/error.h"

namespace jsparse::program {

// Arguments are passed as they are, so each must have the width that cuda.h gives it.
class DriverFunction {
 public:
  DriverFunction(const char* name) : name_(name), address_(symbol(name)) {}

  // Gives the CUresult.
  template <class... Arguments>
  int attempt(Arguments... arguments) const {
    constexpr int kNotFound = 500;  // CUDA_ERROR_NOT_FOUND
    return address_ ? reinterpret_cast<int (*)(Arguments...)>(address_)(arguments...) : kNotFound;
  }

  template <class... Arguments>
  void operator()(Arguments... arguments) const {
    if (const int code = attempt(arguments...)) {
      const char* reason = "there is no NVIDIA driver for CUDA 11.7 or later";
      DriverFunction("cuGetErrorString").attempt(code, &reason);
      fail(JSPARSE_DEVICE_ERROR, "%s failed: %s", name_, reason ? reason : "unknown error");
    }
  }

 private:
  static void* symbol(const char* name) {
    static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
    return library ? dlsym(library, name) : nullptr;
  }

  const char* name_;
  void* address_;
};

struct Driver {
  DriverFunction init = "cuInit", current_context = "cuCtxGetCurrent", set_context = "cuCtxSetCurrent",
                 primary_context = "cuDevicePrimaryCtxRetain", current_card = "cuCtxGetDevice";
  DriverFunction allocate = "cuMemAlloc_v2", free = "cuMemFree_v2", allocate_pinned = "cuMemAllocHost_v2",
                 free_pinned = "cuMemFreeHost";
  DriverFunction create_pool = "cuMemPoolCreate", set_pool_attribute = "cuMemPoolSetAttribute",
                 trim_pool = "cuMemPoolTrimTo", allocate_async = "cuMemAllocFromPoolAsync",
                 free_async = "cuMemFreeAsync";
  DriverFunction upload = "cuMemcpyHtoDAsync_v2", download = "cuMemcpyDtoHAsync_v2", copy = "cuMemcpyDtoDAsync_v2",
                 fill = "cuMemsetD8Async";
  DriverFunction create_stream = "cuStreamCreateWithPriority", destroy_stream = "cuStreamDestroy_v2",
                 wait_for_stream = "cuStreamSynchronize", follow_event = "cuStreamWaitEvent";
  DriverFunction create_event = "cuEventCreate", destroy_event = "cuEventDestroy_v2", record_event = "cuEventRecord",
                 wait_for_event = "cuEventSynchronize";
  DriverFunction begin_capture = "cuStreamBeginCapture_v2", end_capture = "cuStreamEndCapture",
                 destroy_graph = "cuGraphDestroy", instantiate = "cuGraphInstantiateWithFlags",
                 destroy_instance = "cuGraphExecDestroy", launch_graph = "cuGraphLaunch";
};

inline const Driver& driver() {
  static const Driver functions;
  return functions;
}

}  // namespace jsparse::program
