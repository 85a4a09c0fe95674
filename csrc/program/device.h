// Memory on either device, and copies to and from the host.
#pragma once

#include <cstdlib>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "core/base.h"
#include "program/driver.h"
#include "program/spares.h"

namespace jsparse::program {

// The library's memory pool on the current card. The card's default one gives its memory back at every wait.
inline void* pool_of_current_card() {
  constexpr int kPinned = 1, kOnDevice = 1, kReleaseThreshold = 4;
  struct {  // CUmemPoolProps
    int type = kPinned, handles = 0, location = kOnDevice, card = 0;
    char zeros[72] = {};
  } properties;
  driver().current_card(&properties.card);
  static auto& pools = *new std::map<int, void*>;
  static std::mutex mutex;
  const std::lock_guard<std::mutex> lock(mutex);
  void*& pool = pools[properties.card];
  if (uint64_t never = UINT64_MAX; !pool)
    driver().create_pool(&pool, &properties), driver().set_pool_attribute(pool, kReleaseThreshold, &never);
  return pool;
}

using Held = std::vector<std::shared_ptr<void>>;
using Constants = std::map<std::vector<std::vector<int64_t>>, std::shared_ptr<void>>;

// A device, with the stream and the allocator of a call.
struct Device {
  static constexpr size_t kLineBytes = 64;
  jsparse_device kind = JSPARSE_CPU;
  jsparse_context context{};      // memory is released in the order of its stream
  void* stream = context.stream;  // where work is queued
  void* card_pool = nullptr;
  std::shared_ptr<void> allocator = nullptr;  // keeps the library's own alive, for as long as any of its blocks
  Held* held = nullptr;                       // gets a share of all that is allocated: see program/lanes.h
  Constants* constants = nullptr;             // small tables that stay on a GPU from call to call
  std::shared_ptr<std::optional<Spares>> spares = nullptr;  // see Recycling

  bool is_gpu() const { return kind == JSPARSE_CUDA; }

  // A thread that hasn't chosen a card gets the first, as in CUDA's runtime.
  Device& made_current() {
    if (!is_gpu()) return *this;
    if (void* current = nullptr; driver().current_context.attempt(&current) || !current)
      driver().init(0), driver().primary_context(&current, 0), driver().set_context(current);
    if (!context.allocate) card_pool = pool_of_current_card();
    return *this;
  }

  // Gives null if there is no room.
  void* allocate(size_t bytes) const {
    if (context.allocate) return context.allocate(context.state, bytes);
    if (!is_gpu()) return std::aligned_alloc(kLineBytes, round_up(bytes, kLineBytes));
    if (!recycles()) return from_card_pool(bytes);
    if (void* spare = (*spares)->take(bytes)) return spare;
    void* block = from_card_pool(bytes);
    if (!block && !held) give_up_spares(), block = from_card_pool(bytes);
    return (*spares)->lend(block, bytes);
  }

  void give_up_spares() const {
    (*spares)->give_up(0, [&](void* block) { driver().free_async.attempt(block, context.stream); });
  }

  void release(void* block) const {
    if (context.allocate) return context.release(context.state, block);
    if (recycles()) return (*spares)->put_back(block);
    is_gpu() ? void(driver().free_async.attempt(block, context.stream)) : std::free(block);
  }

  // Releases a block when the last share of it goes.
  std::shared_ptr<void> owning(void* block) const {
    std::shared_ptr<void> owner(block, [device = *this](void* address) { device.release(address); });
    if (held) held->push_back(owner);
    return owner;
  }

  // What an operation gets, for as long as this lasts.
  jsparse_context for_operation() const {
    const auto allocate = [](void* device, size_t bytes) { return static_cast<Device*>(device)->allocate(bytes); };
    const auto release = [](void* state, void* block) {
      const Device& device = *static_cast<Device*>(state);
      device.held ? void(device.owning(block)) : device.release(block);
    };
    return {stream, allocate, release, const_cast<Device*>(this)};
  }

  // Unless it is pinned, `from` may change as soon as this returns.
  void upload(void* to, const void* from, size_t bytes) const { transfer(&Driver::upload, to, from, bytes); }
  void begin_download(void* to, const void* from, size_t bytes) const { transfer(&Driver::download, to, from, bytes); }
  void download(void* to, const void* from, size_t bytes) const { begin_download(to, from, bytes), wait(); }
  void copy(void* to, const void* from, size_t bytes) const { transfer(&Driver::copy, to, from, bytes); }

  void fill(void* to, uint8_t byte, size_t bytes) const {
    if (bytes) is_gpu() ? driver().fill(to, byte, bytes, stream) : void(std::memset(to, byte, bytes));
  }

  void wait() const {
    if (is_gpu()) driver().wait_for_stream(stream);
  }

 private:
  bool recycles() const { return spares && *spares; }

  void* from_card_pool(size_t bytes) const {
    void* block;
    return driver().allocate_async.attempt(&block, bytes, card_pool, stream) ? nullptr : block;
  }

  void transfer(DriverFunction Driver::* function, void* to, const void* from, size_t bytes) const {
    if (bytes) is_gpu() ? (driver().*function)(to, from, bytes, stream) : void(std::memcpy(to, from, bytes));
  }
};

// While this lasts, blocks of the card's pool are used again without a call of the driver, of which a run would
// otherwise make about as many as it has kernels. It ends by freeing them, while the GPU is still at work.
class Recycling {
 public:
  explicit Recycling(Device& device) : device_(device) {
    if (device.card_pool) device.spares = std::make_shared<std::optional<Spares>>(std::in_place);
  }

  ~Recycling() {
    if (device_.spares) device_.give_up_spares(), device_.spares->reset();
  }

 private:
  const Device& device_;
};

}  // namespace jsparse::program
