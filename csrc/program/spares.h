// The bookkeeping of blocks that are used again. It allocates and frees none itself.
#pragma once

#include <cstddef>
#include <map>

namespace jsparse::program {

class Spares {
 public:
  // The smallest spare block that fits without much waste, or null.
  void* take(size_t bytes) {
    constexpr size_t kMostWaste = 2;  // a block serves requests down to half its size
    const auto fit = spare_.lower_bound(bytes);
    if (fit == spare_.end() || fit->first > kMostWaste * bytes) return nullptr;
    void* address = lend(fit->second.address, fit->first);
    return spare_.erase(fit), address;
  }

  // Notes a new block, unless that is null.
  void* lend(void* address, size_t bytes) {
    if (address) lent_[address] = bytes;
    return address;
  }

  void put_back(void* address) { spare_.insert({lent_.extract(address).mapped(), {address, 0}}); }

  // Hands to `free` the blocks that have been spare for more than `patience` of these calls.
  template <class Free>
  void give_up(int patience, Free free) {
    for (auto at = spare_.begin(); at != spare_.end();)
      at = ++at->second.age > patience ? (free(at->second.address), spare_.erase(at)) : std::next(at);
  }

 private:
  struct Block {
    void* address;
    int age;
  };

  std::multimap<size_t, Block> spare_;  // by size
  std::map<void*, size_t> lent_;
};

}  // namespace jsparse::program
