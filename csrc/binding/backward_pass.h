// An optimizer's backward pass, and the state that the layers in a pass share.
#pragma once

#include "binding/cuts.h"
#include "binding/gradient_sums.h"
#include "binding/python.h"
#include "grad.h"

namespace jittor {
extern void (*_var_free_hook)(Var*);
}

namespace jsparse {

// Jittor keeps every gradient until a pass ends. So backward kernels are deferred, and memory is reused as they run.
// A last pass is one after which Jittor drops the graph, apart from the Vars that the program holds. There each layer
// frees what it saved instead, and its kernels can start at once.
struct Pass {
  int64 newest = 0;  // in a last pass, the id of the newest node that it can reach
  VarSet held;
};

// Python may switch threads in any layer's backward function, so each thread has its own.
static thread_local const Pass* current_pass = nullptr;  // null under `jt.grad` and Jittor's optimizers
static thread_local bool deferring = false;
static thread_local bool releasing = false;  // no pass will reach the present layer again
static thread_local bool untracked = false;  // as Jittor's `no_grad`

// These are never destroyed, since Vars are freed until the process ends.
static Cuts& cuts = *new Cuts;
static GradientSums& gradient_sums = *new GradientSums;

inline void forget_freed_vars() {
  static const auto earlier = _var_free_hook;  // of another copy of JSparse, for one
  _var_free_hook = [](Var* var) {
    cuts.forget(var), gradient_sums.forget(var);
    if (earlier) earlier(var);
  };
}

// Raises where Jittor would give a part of the gradient, or zeros.
inline void check_graph_is_whole(const vector<Node*>& upstream, const VarSet& targets) {
  if (targets.empty()) return;
  const auto any = [](const auto& nodes, auto holds) { return std::any_of(nodes.begin(), nodes.end(), holds); };
  const std::unordered_set<int64> lost = cuts.lost_to(upstream);
  if (any(targets, [&](Var* target) { return lost.count(target->id); }))
    raise(PyExc_RuntimeError,
          "an earlier backward pass has freed a part of this loss's graph. Add the losses up and take one pass, or "
          "give each `backward` but the last retain_graph=True.");
  if (any(upstream, [&](Node* node) { return targets.count(node->var()); })) return;

  // A loss needn't depend on the parameters. But one that has layers older than all of them used their old values.
  const auto is_stale = [&](Node* node) {
    const bool counts = node == upstream.back() || (!node->is_var() && !std::strcmp(node->op()->name(), "tape"));
    return counts && !any(targets, [&](Var* target) { return target->id < node->id; });
  };
  if (!lost.empty() || any(upstream, is_stale))
    raise(
        PyExc_RuntimeError,
        "this loss was computed before the parameters were last replaced, by a step, train() or loading. Compute it "
        "again. For several losses of one graph, call `backward(loss, retain_graph=True)` on each and then `step()`.");
}

// `jt.grad`, with that check. Without `at_once`, even a last pass is deferred.
inline vector<VarPtr> differentiate(Var* loss, const vector<Var*>& targets, bool retain_graph, bool at_once) {
  const vector<Node*> upstream = upstream_of(loss);
  const VarSet wanted(targets.begin(), targets.end());
  check_graph_is_whole(upstream, wanted);
  Pass pass;
  if (!retain_graph) {
    pass.held.reserve(hold_vars.size());
    for (VarHolder* holder : hold_vars) pass.held.insert(holder->var);
    cuts.foresee(upstream, wanted, pass.held);
    if (at_once) pass.newest = total_node;
  }
  const Scoped<const Pass*> scope(current_pass, &pass);
  vector<VarPtr> gradients = grad(loss, targets, retain_graph);
  if (!retain_graph) cuts.release_outdated(pass.held);
  return gradients;
}

}  // namespace jsparse
