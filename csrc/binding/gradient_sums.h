// Keeps Jittor from fusing the sum of a shared Var's gradients.
//
// It adds them one by one as they arrive, and would compile the whole chain into one kernel: a new one for each number
// of times that a layer is applied. The sums appear only after a layer has returned its terms, so the next layer of the
// pass breaks the chain behind them.
#pragma once

#include <algorithm>

#include "op.h"
#include "var.h"

namespace jsparse {

using namespace jittor;

class GradientSums {
 public:
  // `term` is about to join the gradient of `var`. Two terms make no chain.
  void expect(Var* term, Var* var) {
    if (var->_outputs.size() > 2) terms_.push_back(term);
  }

  void break_chains() {
    for (Var* term : terms_)
      for (Op* reader : term->outputs())
        if (is_add(reader) && is_add(reader->input(0)->input())) reader->input(0)->flags.set(NodeFlags::_stop_fuse);
    terms_.clear();
  }

  void forget(Var* var) { terms_.erase(std::remove(terms_.begin(), terms_.end(), var), terms_.end()); }

 private:
  static bool is_add(const Op* op) { return op && op->ns == ns_add && !std::strcmp(op->name(), "binary"); }

  vector<Var*> terms_;
};

}  // namespace jsparse
