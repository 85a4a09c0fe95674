// Runs a whole Program on Vars, in memory from Jittor's pool.
#pragma once

#include <unordered_map>

#include "binding/kernel_op.h"

namespace jsparse {

static thread_local std::exception_ptr pool_failure;  // which can't pass through C

// The blocks that Programs hold. A result's block passes to its Var, and releasing it then does nothing.
class Blocks {
 public:
  static jsparse_context context() {
    return {nullptr, allocate, [](void*, void* block) { held().erase(block); }, nullptr};
  }

  static VarPtr adopt(const jsparse_tensor& tensor, NanoString dtype) {
    NanoVector shape;
    for (int axis = 0; axis < tensor.rank; ++axis) shape.push_back_check_overflow(tensor.shape[axis]);
    VarPtr var(shape, dtype);
    if (tensor.data) {
      Allocation& block = held().at(tensor.data);
      var->mem_ptr = std::exchange(block.ptr, nullptr), var->allocator = block.allocator,
      var->allocation = block.allocation;
      held().erase(tensor.data);
    } else {
      var->alloc(get_allocator());
    }
    var->finish_pending_liveness();
    var->set_stop_grad();
    return var;
  }

 private:
  static std::unordered_map<void*, Allocation>& held() {
    static auto& blocks = *new std::unordered_map<void*, Allocation>;  // values may be released until the process ends
    return blocks;
  }

  static void* allocate(void*, size_t bytes) {
    try {
      Allocation block(get_allocator(), bytes);
      Meter::note(block.allocator);
      void* address = block.ptr;
      return held().emplace(address, move(block)), address;
    } catch (...) {
      return pool_failure = std::current_exception(), nullptr;
    }
  }
};

// An output that Python only hands on to another Program.
struct KeptValue {
  const ProgramLibrary& library;
  jsparse_value value;

  ~KeptValue() { library.release(&value); }
};

class ProgramCall {
 public:
  ProgramCall(const ProgramLibrary& library, const string& text, int max_rows, bool cuda)
      : library_(library), cuda_(cuda) {
    library.check(library.parse_program(text.c_str(), cuda ? JSPARSE_CUDA : JSPARSE_CPU, &program_));
    library.check(library.set_max_rows(program_, max_rows));
    for (; const char* name = library.program_port(program_, JSPARSE_OUTPUT, outputs_); ++outputs_)
      results_ += *name != 0;
  }

  ProgramCall(const ProgramCall&) = delete;
  ~ProgramCall() { library_.free_program(program_); }

  int64 replays() const { return library_.replays(program_); }

  // Each input is a Var, a pair of indices and their batch size, or a kept value, which the call may `spend`. The
  // outputs come in the same three forms.
  PyObject* operator()(PyObject* given, bool spend) const {
    vector<Var*> vars;
    vector<jsparse_value> inputs = map_items(given, [&](PyObject* object) {
      if (PyCapsule_CheckExact(object)) {
        jsparse_value kept = unwrap<KeptValue>(object)->value;
        return kept.spend = spend, kept;
      }
      const bool paired = PyTuple_Check(object) && PyTuple_GET_SIZE(object) == 2;
      vars.push_back(required_var(paired ? PyTuple_GET_ITEM(object, 0) : object));
      return jsparse_value{library_.describe(vars.back()),
                           paired ? int32_t(PyLong_AsLong(PyTuple_GET_ITEM(object, 1))) : 0};
    });
    bring_here(vars);
    auto var = vars.begin();
    for (jsparse_value& input : inputs)
      if (!input.owner) input.tensor.data = (*var++)->mem_ptr;

    vector<jsparse_value> outputs(outputs_);
    const jsparse_context context = Blocks::context();
    const jsparse_status status =
        library_.execute(program_, inputs.data(), inputs.size(), outputs.data(), outputs_, &context);
    if (pool_failure) std::rethrow_exception(std::exchange(pool_failure, nullptr));
    library_.check(status);
    PyObjHolder list(PyList_New(outputs_));
    for (int i = 0; i < outputs_; ++i)
      PyList_SET_ITEM(list.obj, i, i < results_ ? result(outputs[i]) : own(new KeptValue{library_, outputs[i]}));
    return list.release();
  }

 private:
  // As Jittor's executor does for an operator's inputs.
  void bring_here(const vector<Var*>& vars) const {
    vector<Var*> waiting;
    std::remove_copy_if(vars.begin(), vars.end(), std::back_inserter(waiting), is_computed);
    if (!waiting.empty()) exe.run_sync(waiting, false, false);
#ifdef HAS_CUDA
    if (!cuda_ && exe.last_is_cuda) checkCudaErrors(cudaDeviceSynchronize());
#endif
    for (Var* var : vars)
      if (var->allocator && var->allocator->is_cuda() != cuda_)
        (cuda_ ? migrate_to_gpu : migrate_to_cpu)(var, get_allocator());
    exe.last_is_cuda = cuda_;
  }

  PyObject* result(const jsparse_value& output) const {
    const KeptValue released{library_, output};
    PyObject* var =
        to_py_object(new VarHolder(Blocks::adopt(output.tensor, library_.jittor_dtypes[output.tensor.dtype])));
    return output.batch_size ? Py_BuildValue("Ni", var, output.batch_size) : var;
  }

  const ProgramLibrary& library_;
  const bool cuda_;
  jsparse_program* program_ = nullptr;
  int outputs_ = 0, results_ = 0;  // the kept values follow the results, and have no names
};

}  // namespace jsparse
