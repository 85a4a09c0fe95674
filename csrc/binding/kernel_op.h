// The one operator through which Jittor runs the library's operations.
//
// Jittor sorts a graph to run even one operator. Here a call whose inputs are ready runs on the spot.
#pragma once

#include <algorithm>
#include <list>

#include "binding/library_call.h"
#include "binding/meter.h"
#include "executor.h"
#include "mem/swap.h"
#include "op.h"
#include "profiler/profiler.h"
#include "var.h"

namespace jittor {
DECLARE_FLAG(int, profiler_enable);
}  // namespace jittor

namespace jsparse {

using namespace jittor;

// Joins an operator to the graph, as Jittor's generated constructors do.
inline vector<VarPtr> connect(Op* op, const vector<Var*>& inputs) {
  vector<VarPtr> outputs = move(op->outputs_holder);
  for (VarPtr& output : outputs) output->set_inputs({op});
  op->add_inputs(inputs);
  op->init();
  return outputs;
}

// Runs an operator whose inputs are computed and whose outputs are all held, as Jittor's executor would.
inline void run_now(Op* op, vector<VarPtr>& outputs) {
  SetupFreeBuffer frees;
  exe.allocator = get_allocator();
  for (VarPtr& output : outputs) output->alloc(exe.allocator);
  op->run();
  op->finish_pending_liveness();
  for (VarPtr& output : outputs) output->finish_pending_liveness();
}

inline bool is_computed(Var* var) { return var->is_finished() && !save_mem; }

// A call's scratch memory. It comes from Jittor's pool, which reuses it in stream order.
struct Scratch {
  std::list<Allocation> blocks;
  std::exception_ptr failure;  // which can't pass through C

  jsparse_context context() {
    return {nullptr, allocate, [](void*, void*) {}, this};
  }

  static void* allocate(void* state, size_t bytes) {
    Scratch& scratch = *static_cast<Scratch*>(state);
    try {
      scratch.blocks.emplace_back(exe.allocator, bytes);
      return scratch.blocks.back().ptr;
    } catch (...) {
      return scratch.failure = std::current_exception(), nullptr;
    }
  }
};

class KernelOp final : public Op {
 public:
  // A Var for each output of the call, or null where that is left out. The last `trainable` can take gradients. With
  // `defer`, the kernel waits for Jittor's next run.
  static vector<VarPtr> start(Call call, int trainable, bool defer) {
    const bool cuda = call.c.device == JSPARSE_CUDA;
    bool ready = true;
    for (Var* input : call.vars) {
      // When a new one-element array feeds operators of different shapes, Jittor drops its dtype from the compile key,
      // and may then write a float64 with the float32 kernel. Computed on its own, it keeps its key.
      if (input->flags.get(NodeFlags::_force_fuse) && !input->is_finished()) exe.run_sync({input}, false, false);
      ready = ready && is_computed(input) && input->allocator && input->allocator->is_cuda() == cuda;
    }
    KernelOp* op = new KernelOp(move(call));
    vector<VarPtr> made = connect(op, op->call_.vars), results(op->made_.size());
    for (size_t i = 0; i + trainable < results.size(); ++i)
      if (op->made_[i]) op->made_[i]->set_stop_grad();
    for (size_t i = 0; i < results.size(); ++i)
      if (op->made_[i]) results[i] = VarPtr(op->made_[i]);

    if (!defer && ready) {
      exe.last_is_cuda |= cuda;
      run_now(op, made);
    } else if (!defer) {
      exe.run_sync({made[0].ptr}, false, false);
    }
    return results;
  }

  const char* name() const override { return call_.signature.name.c_str(); }

  // An empty key makes the executor call run().
  void do_prepare(JK& jk) override { jk.clear(); }

  void run() override {
    if (!profiler_enable) return launch(this);
    Profiler::record_and_run(launch, this, ("jsparse " + call_.signature.name).c_str());
  }

 private:
  explicit KernelOp(Call call) : call_(move(call)) {
    flags.set(NodeFlags::_cuda, call_.c.device == JSPARSE_CUDA);
    flags.set(NodeFlags::_cpu, call_.c.device == JSPARSE_CPU);
    flags.set(NodeFlags::_manual_set_vnbb);  // a backward function keeps what it needs, and the rest may be freed
    made_.reserve(call_.outputs.size());
    for (const jsparse_tensor& output : call_.outputs) {
      NanoVector shape;
      for (int axis = 0; axis < output.rank; ++axis) shape.push_back_check_overflow(output.shape[axis]);
      made_.push_back(output.dtype ? create_output(shape, call_.signature.library.jittor_dtypes[output.dtype])
                                   : nullptr);
    }
  }

  static void launch(Op* op) {
    KernelOp& self = *static_cast<KernelOp*>(op);
    Call& call = self.call_;
    for (size_t i = 0; i < call.vars.size(); ++i) call.tensors[i].data = call.vars[i]->mem_ptr;
    for (size_t i = 0; i < self.made_.size(); ++i)
      call.outputs[i].data = self.made_[i] ? self.made_[i]->mem_ptr : nullptr;
    const Meter meter;
    Scratch scratch;
    const jsparse_context context = scratch.context();
    const jsparse_status status = call.signature.library.run(&call.c, &context);
    if (scratch.failure) std::rethrow_exception(scratch.failure);
    call.signature.library.check(status);
  }

  Call call_;
  vector<Var*> made_;
};

}  // namespace jsparse
