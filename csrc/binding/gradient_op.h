// Gives the results of kernels a gradient that Python computes. One node does the work of `jt.Function`, which adds one
// for each argument and result.
#pragma once

#include <unordered_set>

#include "binding/kernel_op.h"
#include "ops/op_register.h"
#include "pyjt/py_converter.h"
#include "var_holder.h"

namespace jsparse {

inline PyObject* wrap(Var* var) { return to_py_object(new VarHolder(var)); }

inline PyObject* none() { Py_RETURN_NONE; }

[[noreturn]] inline void raise(PyObject* kind, const char* message) {
  PyErr_SetString(kind, message);
  throw std::runtime_error(message);
}

// The Var of a Python object, or null for None.
inline Var* var_of(PyObject* object) {
  if (object == Py_None) return nullptr;
  if (Py_TYPE(object) != &PyjtVarHolder.ht_type) raise(PyExc_TypeError, "expected a Var");
  return GET_RAW_PTR(VarHolder, object)->var;
}

// f(item) for each item of a Python sequence.
template <class F>
auto map_items(PyObject* sequence, F f) {
  PyObjHolder items(PySequence_Fast(sequence, "expected a sequence"));
  vector<decltype(f(sequence))> values;
  values.reserve(PySequence_Fast_GET_SIZE(items.obj));
  for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(items.obj); ++i)
    values.push_back(f(PySequence_Fast_GET_ITEM(items.obj, i)));
  return values;
}

// A backward pass after which Jittor drops the graph, apart from the Vars that the program holds.
//
// Jittor keeps every gradient until a pass ends. So the kernels of any other pass are deferred, and its memory is
// reused as they run. In a last pass each layer frees what it saved instead, and its kernels can start at once.
struct LastPass {
  int64 newest = 0;  // the id of the newest node that it can reach; 0 outside such a pass
  std::unordered_set<Var*> held;

  void begin() {
    newest = total_node;
    for (VarHolder* holder : hold_vars) held.insert(holder->var);
  }
  void end() { newest = 0, held.clear(); }
};

static LastPass last_pass;
static bool deferring = false;

class GradientOp final : public Op {
 public:
  // Copies of `results` that depend on `inputs`. `backward` maps their gradients to those of the inputs, which in turn
  // depend on `saved`. Without it, asking for a gradient raises. A result may be one of the inputs.
  // Returns nothing if no input takes a gradient.
  static vector<VarPtr> attach(const vector<Var*>& results, const vector<Var*>& inputs, PyObject* backward,
                               PyObject* saved) {
    vector<Var*> edges;
    vector<int> places;
    for (size_t i = 0; i < inputs.size(); ++i)
      if (inputs[i] && !inputs[i]->is_stop_grad()) edges.push_back(inputs[i]), places.push_back(i);
    if (edges.empty()) return {};
    for (Var* result : results)
      if (std::find(edges.begin(), edges.end(), result) == edges.end())
        result->set_stop_grad(), edges.push_back(result);
    const bool ready = std::all_of(edges.begin(), edges.end(), is_computed);
    GradientOp* op = new GradientOp(results, move(places), backward, saved);
    vector<VarPtr> outputs = connect(op, edges);
    if (ready) run_now(op, outputs);
    return outputs;
  }

  ~GradientOp() { release(); }

  const char* name() const override { return "tape"; }

  void grads(Var** douts, VarPtr* dins) override {
    if (!backward_)
      raise(released_ ? PyExc_RuntimeError : PyExc_NotImplementedError,
            released_ ? "an optimizer has freed this layer's graph. Give its step retain_graph=True."
                      : "JSparse's kernels have no second derivative. Run the forward pass under "
                        "jsparse.backend('jittor').");
    const size_t count = _outputs.size();
    if (std::none_of(douts, douts + count, [](Var* var) { return var; })) return;

    const bool last = id <= last_pass.newest;
    vector<Var*> grads;
    PyObjHolder computed(call_backward(douts, !last));
    const vector<Var*> all = map_items(computed.obj, var_of);
    for (size_t place : places_) {
      if (place >= all.size() || !all[place]) raise(PyExc_RuntimeError, "a backward function left out a gradient");
      grads.push_back(all[place]);
    }

    vector<VarPtr> guarded;
    if (!last) {
      vector<Var*> sources = map_items(saved_, var_of);
      sources.insert(sources.end(), douts, douts + count);
      guarded = attach(grads, sources, nullptr, nullptr);
    }
    for (size_t i = 0; i < grads.size(); ++i) dins[i] = guarded.empty() ? VarPtr(grads[i]) : move(guarded[i]);

    bool unreachable = last;
    for (size_t i = 0; i < count; ++i) unreachable = unreachable && douts[i] && !last_pass.held.count(output(i));
    if (unreachable) release();
  }

 private:
  GradientOp(const vector<Var*>& results, vector<int> places, PyObject* backward, PyObject* saved)
      : places_(move(places)), backward_(backward), saved_(saved) {
    for (auto flag : {NodeFlags::_cuda, NodeFlags::_grads, NodeFlags::_manual_set_vnbb}) flags.set(flag);
    for (Var* result : results) create_output(result->shape, result->dtype())->share_with(result);
    Py_XINCREF(backward_);
    Py_XINCREF(saved_);
  }

  // Each gradient is passed in the type of its result.
  PyObject* call_backward(Var** douts, bool defer) {
    static const auto make_unary = get_op_info("unary").get_constructor<VarPtr, Var*, NanoString>();
    PyObjHolder arguments(PyTuple_New(_outputs.size()));
    for (size_t i = 0; i < _outputs.size(); ++i) {
      const NanoString dtype = output(i)->dtype();
      PyTuple_SET_ITEM(arguments.obj, i,
                       !douts[i]                    ? none()
                       : douts[i]->dtype() == dtype ? wrap(douts[i])
                                                    : wrap(make_unary(douts[i], dtype)));
    }
    std::swap(deferring, defer);
    PyObject* result = PyObject_Call(backward_, arguments.obj, nullptr);
    deferring = defer;
    return result;
  }

  void release() {
    released_ = true;
    Py_CLEAR(backward_);
    Py_CLEAR(saved_);
  }

  vector<int> places_;  // of the inputs that take a gradient, among all
  PyObject *backward_, *saved_;
  bool released_ = false;
};

}  // namespace jsparse
