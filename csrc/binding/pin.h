// Keeps the present value of a Var for a backward pass, whatever the program does to the Var afterwards.
//
// `x[i] = v` makes a new Var, but Jittor gives it the memory of the old one if that has at most one reference and no
// other reader in the graph. Our kernels leave no reader behind, so a pin holds two references. Reshapes, slices and
// clones share memory too, and so it holds two on each Var through which the memory could be reached.
#pragma once

#include "binding/kernel_op.h"
#include "binding/python.h"
#include "mem/allocator/sfrl_allocator.h"
#include "ops/op_register.h"

namespace jsparse {

class Pin {
 public:
  explicit Pin(Var* var) {
    const Var* source = hold_views(var);
    if (!source->mem_ptr || !may_be_shared(source)) return;
    for (VarHolder* holder : hold_vars) {
      const Var* other = source_of(holder->var, [](Var*) {});
      if (other->mem_ptr && other->allocator == source->allocator && other->allocation == source->allocation)
        hold_views(holder->var);
    }
  }

 private:
  // Whether an operator's result may get the memory of its first input.
  static bool makes_view(const Op* op) {
    const auto is = [&](const char* name) { return !std::strcmp(op->name(), name); };
    return is("reshape") || is("clone") || is("getitem") || is("setitem");
  }

  // The Var whose memory `var` has or may get. visit(v) is called for it, and for each view on the way.
  template <class F>
  static Var* source_of(Var* var, F visit) {
    visit(var);
    while (!var->is_finished() && var->input() && makes_view(var->input())) visit(var = var->input()->input(0));
    return var;
  }

  // A layer's result is left out. It shares its memory only with what that layer pinned, or will never touch again.
  static bool may_be_shared(const Var* var) {
    if (!var->_inputs.empty() && !std::strcmp(var->_inputs.front().node->op()->name(), "tape")) return false;
    return !dynamic_cast<SFRLAllocator*>(var->allocator) ||
           CachingBlockPool::occupied_id_mapper[var->allocation]->share_times;
  }

  Var* hold_views(Var* var) {
    return source_of(var, [&](Var* view) { references_.emplace_back(view), references_.emplace_back(view); });
  }

  std::list<VarPtr> references_;
};

// A second Python object for the value of `var`. It isn't listed among the Vars that the program holds, so it doesn't
// keep a graph alive after a last pass.
inline PyObject* pin_floats(Var* var) {
  static PyObject* attribute = PyUnicode_InternFromString("_jsparse_pin");
  PyObjHolder pin(own(new Pin(var)));
  VarHolder* holder = var->holder;
  PyObjHolder pinned(wrap(var));
  GET_RAW_PTR(VarHolder, pinned.obj)->release_from_holders();
  var->holder = holder;
  return PyObject_SetAttr(pinned.obj, attribute, pin.obj) ? nullptr : pinned.release();
}

// Labels and row numbers are small beside features, so they are copied. That holds against writes to `.data` too.
inline PyObject* pin_integers(Var* var) {
  static const auto make_copy = get_op_info("copy").get_constructor<VarPtr, Var*>();
  VarPtr copy = make_copy(var);
  exe.run_sync({copy.ptr}, false, false);
  return wrap(copy);
}

inline PyObject* pin(Var* var) { return var->is_float() || !var->num ? pin_floats(var) : pin_integers(var); }

}  // namespace jsparse
