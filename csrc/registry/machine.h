// Which builds of the kernels can run here. jsparse/runtime/library/targets.py has the flags of each.
#pragma once

#include <dlfcn.h>

#include <cstdlib>
#include <string>
#include <vector>

#include "include/jsparse.h"

namespace jsparse {

// The best first.
inline std::vector<const char*> find_cpu_levels() {
  std::vector<const char*> levels{"baseline"};
#ifdef __x86_64__
  const char* limit = std::getenv("JSPARSE_CPU_LEVEL");
  const auto offer = [&](const char* level, bool supported) {
    if (supported && !(limit && std::string(limit) == levels[0])) levels.insert(levels.begin(), level);
  };
  __builtin_cpu_init();
  offer("avx2", __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi") &&
                    __builtin_cpu_supports("bmi2") && __builtin_cpu_supports("popcnt"));
  offer("avx512", levels.size() == 2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512cd"));
#endif
  return levels;
}

inline const std::vector<const char*>& cpu_levels() {
  static const std::vector<const char*>& levels = *new auto(find_cpu_levels());
  return levels;
}

// The current card's, as in 86 for 8.6, or zero. The driver is asked directly, so that this library needs no CUDA.
inline int compute_capability() {
  constexpr int kMajor = 75, kMinor = 76;  // CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_*
  void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  if (!driver) return 0;
  const auto current = reinterpret_cast<int (*)(int*)>(dlsym(driver, "cuCtxGetDevice"));
  const auto attribute = reinterpret_cast<int (*)(int*, int, int)>(dlsym(driver, "cuDeviceGetAttribute"));
  int card, major, minor;
  if (current(&card) || attribute(&major, kMajor, card) || attribute(&minor, kMinor, card)) return 0;
  return 10 * major + minor;
}

// The names of the folders whose kernels a device can run, the best first.
inline std::vector<std::string> suitable_targets(jsparse_device device) {
  std::vector<std::string> targets;
  if (device == JSPARSE_CPU) {
    for (const char* level : cpu_levels()) targets.push_back(std::string("cpu_") + level);
  } else if (const int card = compute_capability()) {
    targets.push_back("sm_" + std::to_string(card) + "a");
    for (int older = card; older >= card / 10 * 10; --older) targets.push_back("sm_" + std::to_string(older));
    for (int older = card; older >= 75; --older) targets.push_back("compute_" + std::to_string(older));
  }
  return targets;
}

}  // namespace jsparse
