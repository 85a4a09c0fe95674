// Gives the results of kernels a gradient that Python computes. One node does the work of `jt.Function`, which adds one
// for each argument and result.
#pragma once

#include "binding/backward_pass.h"
#include "binding/kernel_op.h"
#include "ops/op_register.h"

namespace jsparse {

class GradientOp final : public Op {
 public:
  // Copies of `results` that depend on `inputs`. `backward` maps their gradients to those of the inputs, which in turn
  // depend on `saved`; if that is None, they have gradients of their own. Without `backward`, asking for a gradient
  // raises, and if it is None, the one result is the one input and its gradient passes through. Any result may be one
  // of the inputs. Returns nothing if no input takes a gradient.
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

    if (backward_ == Py_None) return void(dins[0] = VarPtr(douts[0]));

    if (!current_pass) warn_if_cut();
    gradient_sums.break_chains();
    const bool last = current_pass && id <= current_pass->newest;
    bool unreachable = last;
    for (size_t i = 0; i < count; ++i)
      unreachable = unreachable && (douts[i] || output(i)->_outputs.empty()) && !current_pass->held.count(output(i));
    vector<Var*> grads;
    PyObjHolder computed(call_backward(douts, !last, unreachable));
    const vector<Var*> all = map_items(computed.obj, var_of);
    for (size_t place : places_) {
      if (place >= all.size() || !all[place]) raise(PyExc_RuntimeError, "a backward function left out a gradient");
      grads.push_back(all[place]);
    }

    vector<VarPtr> guarded;
    if (!last && saved_ != Py_None) {
      vector<Var*> sources = map_items(saved_, var_of);
      sources.insert(sources.end(), douts, douts + count);
      guarded = attach(grads, sources, nullptr, nullptr);
    }
    // Jittor drops the edge from an input that has died. `dins` follows the edges that are left, and each of those
    // remembers its first place.
    for (auto& edge : _inputs) {
      const size_t i = edge.back->index;
      if (i < grads.size()) {
        *dins = guarded.empty() ? VarPtr(grads[i]) : move(guarded[i]);
        gradient_sums.expect(dins->ptr, edge.node->var());
      }
      ++dins;
    }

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
  PyObject* call_backward(Var** douts, bool defer, bool unreachable) {
    static const auto make_unary = get_op_info("unary").get_constructor<VarPtr, Var*, NanoString>();
    PyObjHolder arguments(PyTuple_New(_outputs.size()));
    for (size_t i = 0; i < _outputs.size(); ++i) {
      const NanoString dtype = output(i)->dtype();
      PyTuple_SET_ITEM(arguments.obj, i,
                       !douts[i]                    ? none()
                       : douts[i]->dtype() == dtype ? wrap(douts[i])
                                                    : wrap(make_unary(douts[i], dtype)));
    }
    const Scoped<bool> waiting(deferring, defer), recording(untracked, !defer), ending(releasing, unreachable);
    return PyObject_Call(backward_, arguments.obj, nullptr);
  }

  // A pass that isn't ours doesn't tell its targets, so they may well lie downstream of the cut.
  void warn_if_cut() {
    for (auto& edge : _inputs)
      if (size_t(edge.back->index) < places_.size() && edge.node->is_stop_grad() && !edge.node->var()->holder &&
          PyErr_WarnEx(PyExc_RuntimeWarning,
                       "an earlier backward pass has freed the graph before this layer, so the layers there get no "
                       "gradient from it. Give that pass retain_graph=True.",
                       1))
        throw std::runtime_error("the warning is an error");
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
