// Makes a seed fix the GPU's random numbers. Jittor gives cuRAND the new seed but leaves its place in the sequence, so
// that dropout after `jt.set_seed` would depend on how much was drawn before.
#pragma once

#include <dlfcn.h>

#include "init.h"

namespace jsparse {

inline void rewind_on_seeding() {
  static bool installed = false;  // Jittor also runs a callback as it is added, which must not repeat earlier numbers
  jittor::add_set_seed_callback([](int) {
    void** generator = static_cast<void**>(dlsym(RTLD_DEFAULT, "_ZN6jittor3genE"));  // jittor::gen
    void* set_offset = dlsym(RTLD_DEFAULT, "curandSetGeneratorOffset");
    if (installed && generator && *generator && set_offset)
      reinterpret_cast<int (*)(void*, unsigned long long)>(set_offset)(*generator, 0);
  });
  installed = true;
}

}  // namespace jsparse
