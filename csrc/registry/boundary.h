// What the functions of the C interface share.
#pragma once

#include "registry/error.h"

namespace jsparse {

inline thread_local Error last_error;

template <class Pointer>
void check_pointer(Pointer pointer, const char* name) {
  if (!pointer) fail(JSPARSE_INVALID_ARGUMENT, "%s is null", name);
}

inline void check_device(jsparse_device device) {
  if (device != JSPARSE_CPU && device != JSPARSE_CUDA) fail(JSPARSE_INVALID_ARGUMENT, "%d is no device", device);
}

}  // namespace jsparse
