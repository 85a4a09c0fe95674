// Runs a checked call of one of a family's operations. JS_UNIT_ARGUMENTS are the template arguments of their `run`.
#pragma once

#include <cstdlib>

#include "registry/definition.h"

#ifdef JS_UNIT_ARGUMENTS
#define JS_RUN template run<JS_UNIT_ARGUMENTS>
#else
#define JS_RUN run
#endif

namespace jsparse {

// The context of one call. It releases the scratch memory as it ends.
class CallContext final : public Context {
 public:
  explicit CallContext(const jsparse_context& given) : given_(given) {
#ifdef __CUDACC__
    stream = static_cast<cudaStream_t>(given.stream);
#endif
  }

  ~CallContext() {
    for (void* block : blocks_)
      if (block) given_.allocate ? given_.release(given_.state, block) : system_release(block);
  }

 private:
  static constexpr size_t kLineBytes = 64;

  void* allocate(size_t bytes) override {
    void*& block = blocks_.emplace_back();
    block = given_.allocate ? given_.allocate(given_.state, bytes) : system_allocate(bytes);
    if (!block) fail(JSPARSE_OUT_OF_MEMORY, "can't allocate %zu bytes of scratch memory", bytes);
    return block;
  }

#ifdef __CUDACC__
  void* system_allocate(size_t bytes) const {
    void* block;
    return cudaMallocAsync(&block, bytes, stream) == cudaSuccess ? block : (cudaGetLastError(), nullptr);
  }
  void system_release(void* block) const { cudaFreeAsync(block, stream); }
#else
  void* system_allocate(size_t bytes) const { return std::aligned_alloc(kLineBytes, round_up(bytes, kLineBytes)); }
  void system_release(void* block) const { std::free(block); }
#endif

  const jsparse_context& given_;
  std::vector<void*> blocks_;
};

template <class Op>
void run_operation(const jsparse_call& call, const jsparse_context& context) {
  Op op{Definition(Op::kName, call)};
  CallContext ctx(context);
  op.JS_RUN(ctx);
}

}  // namespace jsparse
