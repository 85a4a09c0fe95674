// Finds and loads the units' libraries.
#pragma once

#include <elf.h>

#include <fstream>
#include <mutex>
#include <unordered_map>

#include "registry/catalogue.h"
#include "registry/machine.h"

namespace jsparse {

// FAMILY-ARGUMENT-...-DIGEST.so, with the template arguments of `run`.
inline std::string unit_file(const Family& family, const Unit& unit) {
  std::string name = family.name;
  if (unit.dtype != Dtype::kNone) name.append("-").append(facts_of(unit.dtype).name);
  for (int i = 0; i < unit.count; ++i) name.append("-").append(std::to_string(unit.variant[i]));
  return name.append("-").append(family.digest).append(".so");
}

// A library's section headers come last. Loading one that was cut short would end the process with SIGBUS.
inline bool is_whole_library(const std::string& path) {
  Elf64_Ehdr header;
  std::ifstream file(path, std::ios::binary);
  return file.read(reinterpret_cast<char*>(&header), sizeof(header)) &&
         uint64_t(file.seekg(0, std::ios::end).tellg()) >= header.e_shoff + header.e_shnum * header.e_shentsize;
}

// The units of one device. None is ever unloaded.
class Loader {
 public:
  explicit Loader(jsparse_device device) : device_(device) {}

  void add_folder(const char* folder) {
    const std::lock_guard<std::mutex> lock(mutex_);
    folders_.emplace_back(folder);
  }

  UnitEntry find(const Family& family, const Unit& unit) {
    const std::lock_guard<std::mutex> lock(mutex_);
    std::vector<Loaded>& loaded = loaded_[&family];
    for (const Loaded& known : loaded)
      if (known.unit == unit) return known.entry;
    return loaded.emplace_back(Loaded{unit, open(unit_file(family, unit))}).entry;
  }

 private:
  struct Loaded {
    Unit unit;
    UnitEntry entry;
  };

  std::vector<std::string> folders_beside_library() const {
    Dl_info library;
    dladdr(reinterpret_cast<void*>(&unit_file), &library);
    const std::string path = library.dli_fname;
    std::vector<std::string> folders = suitable_targets(device_);
    for (std::string& folder : folders) folder.insert(0, path.substr(0, path.rfind('/') + 1));
    return folders;
  }

  UnitEntry open(const std::string& file) const {
    std::string reason = "`python -m jsparse build` makes it";
    for (const std::string& folder : folders_.empty() ? folders_beside_library() : folders_) {
      const std::string path = folder + "/" + file;
      if (!is_whole_library(path)) continue;
      void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
      if (void* entry = library ? dlsym(library, "jsparse_unit") : nullptr) return reinterpret_cast<UnitEntry>(entry);
      reason = dlerror();
    }
    fail(JSPARSE_NO_KERNEL, "can't load %s for the %s: %s", file.c_str(), device_ == JSPARSE_CPU ? "CPU" : "GPU",
         reason.c_str());
  }

  const jsparse_device device_;
  std::mutex mutex_;
  std::vector<std::string> folders_;
  std::unordered_map<const Family*, std::vector<Loaded>> loaded_;
};

}  // namespace jsparse
