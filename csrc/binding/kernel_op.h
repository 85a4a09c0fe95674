// Jittor's code operator, made to run as soon as it is called.
//
// Jittor finds an operator's compiled code by its whole source text, twice in every run, and sorts a graph to run even
// one. Here the code is found by the arguments' types, and a call whose inputs are ready runs on the spot.
#pragma once

#include <algorithm>

#include "binding/meter.h"
#include "executor.h"
#include "mem/swap.h"
#include "ops/code_op.h"
#include "var.h"

namespace jittor {
DECLARE_FLAG(int, exec_called);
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

// One source text for one device, with its compiled code for each signature.
struct Form {
  string header, body;
  bool cuda;
  fast_shared_ptr<loop_options_t> options;
  unordered_map<string, jit_op_entry_t> entries;
};

class KernelOp final : public CodeOp {
 public:
  // With `defer`, the kernel waits for Jittor's next run. The last `trainable` outputs can take gradients.
  static vector<VarPtr> call(Form& form, vector<NanoVector> shapes, vector<NanoString> dtypes,
                             const vector<Var*>& inputs, DataMap data, int trainable, bool defer) {
    // Jittor's count of runs when code was last found missing. Until its next run, calls that depend on a waiting one
    // wait too, so that it compiles all the new kernels in parallel.
    static int compiling_since = -1;

    bool ready = true;
    for (Var* input : inputs) {
      // When a new one-element array feeds operators of different shapes, Jittor drops its dtype from the compile key,
      // and may then write a float64 with the float32 kernel. Computed on its own, it keeps its key.
      if (input->flags.get(NodeFlags::_force_fuse) && !input->is_finished()) exe.run_sync({input}, false, false);
      ready = ready && is_computed(input) && input->allocator && input->allocator->is_cuda() == form.cuda;
    }
    KernelOp* op = new KernelOp(form, move(shapes), move(dtypes), inputs, move(data));
    vector<VarPtr> outputs = connect(op, inputs);
    for (size_t i = 0; i + trainable < outputs.size(); ++i) outputs[i]->set_stop_grad();

    if (!op->find_entry(form)) {
      compiling_since = exec_called;
    } else if (!defer && ready) {
      exe.last_is_cuda |= form.cuda;
      run_now(op, outputs);
    } else if (!defer && exec_called != compiling_since) {
      exe.run_sync({outputs[0].ptr}, false, false);
    }
    return outputs;
  }

  // An empty key makes the executor call run().
  void do_prepare(JK& jk) override { entry_ ? jk.clear() : CodeOp::do_prepare(jk); }
  void run() override {
    const Meter meter;
    entry_(this);
  }

 private:
  KernelOp(const Form& form, vector<NanoVector>&& shapes, vector<NanoString>&& dtypes, vector<Var*> inputs,
           DataMap&& data)
      : CodeOp(move(shapes), move(dtypes), move(inputs), "", {}, "", "", {}, "", move(data)) {
    flags.set(form.cuda ? NodeFlags::_cuda : NodeFlags::_cpu);
  }

  // All that Jittor's key has besides the source text.
  string signature() const {
    string text;
    text.reserve(3 * (_inputs.size() + _outputs.size()) + 2);
    for (const vector<Var*>* vars : {&_inputs, &_outputs}) {
      for (const Var* var : *vars) text += char(var->ns.index()), text += char(var->shape.size() << 1 | is_long(var));
      text += char(-1);
    }
    return text;
  }

  static bool is_long(const Var* var) { return var->num >= std::numeric_limits<int32_t>::max(); }

  // Without compiled code, or under Jittor's profiler, this becomes an ordinary code operator.
  bool find_entry(Form& form) {
    jit_op_entry_t& known = form.entries[signature()];
    if (!known || profiler_enable) {
      (form.cuda ? cuda_header : cpu_header) = form.header;
      (form.cuda ? cuda_src : cpu_src) = form.body;
      _outputs[0]->loop_options = form.options;
      if (profiler_enable) return false;
      const auto compiled = jit_ops.find(get_jit_key(get_jk()));
      if (compiled != jit_ops.end()) known = compiled->second;
    }
    return (entry_ = known);
  }

  jit_op_entry_t entry_ = nullptr;
};

}  // namespace jsparse
