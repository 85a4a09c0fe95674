// Remembers which gradients can no longer be taken.
//
// After a pass that doesn't retain the graph, Jittor stops the gradient of each Var between the targets and the loss,
// apart from those that the program holds. A later pass would end at these cuts without a word. So each Var just
// downstream of a cut is noted here, with the Vars that it no longer leads back to.
#pragma once

#include <algorithm>
#include <unordered_set>

#include "graph.h"
#include "op.h"
#include "var.h"

namespace jsparse {

using namespace jittor;
using VarSet = std::unordered_set<Var*>;

// The nodes that a gradient of `loss` can reach, each after its inputs.
inline vector<Node*> upstream_of(Var* loss) {
  vector<Node*> nodes{loss}, sorted;
  bfs_backward(nodes, [](Node* node) { return !node->is_stop_grad(); });
  toplogical_sort_forward(nodes, sorted, [](Node*) {});
  return sorted;
}

class Cuts {
 public:
  // The ids of the Vars to which some path from these nodes has been cut.
  std::unordered_set<int64> lost_to(const vector<Node*>& nodes) const {
    std::unordered_set<int64> lost;
    for (Node* node : nodes) {
      const auto found = lost_.find(node->var());
      if (found != lost_.end()) lost.insert(found->second.begin(), found->second.end());
    }
    return lost;
  }

  // Notes the cuts that a pass is about to make. `held` are the Vars that the program holds.
  void foresee(const vector<Node*>& upstream, const VarSet& targets, const VarSet& held) {
    const Ancestry ancestry(upstream, targets, held, lost_);
    const auto is_cut = [&](Var* var) { return ancestry.follows_target(var) && !held.count(var); };
    vector<Var*> noted;
    for (Node* node : upstream) {
      if (!node->is_var() || !is_cut(node->var())) continue;
      for (Op* reader : node->var()->outputs())
        for (Var* result : reader->outputs())
          if (!reader->is_stop_grad() && !result->is_stop_grad() && !is_cut(result)) {
            ancestry.append_sources(node, lost_[result]);
            noted.push_back(result);
          }
    }
    for (Var* var : noted)
      if (kept_.emplace(var, Witness{*targets.begin(), (*targets.begin())->id}).second) var->own_forward_liveness();
  }

  // Lets go of the Vars from passes whose optimizer has stepped. Otherwise a running mean of results would keep them
  // all.
  void release_outdated(const VarSet& held) {
    vector<Var*> outdated;
    for (const auto& entry : kept_)
      if (!held.count(entry.second.target) || entry.second.target->id != entry.second.id)
        outdated.push_back(entry.first);
    for (Var* var : outdated)
      if (kept_.erase(var)) var->release_forward_liveness();  // one may free another
  }

  void forget(Var* var) { lost_.erase(var), kept_.erase(var); }

 private:
  using Lost = unordered_map<Var*, vector<int64>>;  // ids, which unlike addresses are never used again

  // For each node, the sources upstream of it: the held Vars, and those behind earlier cuts. A node has a row of bits,
  // in which bit 0 stands for any target and bit i for the source ids_[i]. Its `custom_data` is the row's number.
  class Ancestry {
   public:
    Ancestry(const vector<Node*>& upstream, const VarSet& targets, const VarSet& held, const Lost& lost)
        : visit_(++tflag_count) {
      vector<pair<int, size_t>> own_bits;  // row, bit
      for (size_t row = 0; row < upstream.size(); ++row) {
        Node* node = upstream[row];
        node->tflag = visit_, node->custom_data = row;
        const auto add_source = [&](int64 id) { own_bits.emplace_back(row, ids_.size()), ids_.push_back(id); };
        if (!node->is_var()) continue;
        if (targets.count(node->var())) own_bits.emplace_back(row, 0);
        if (held.count(node->var())) add_source(node->id);
        const auto earlier = lost.find(node->var());
        if (earlier != lost.end()) std::for_each(earlier->second.begin(), earlier->second.end(), add_source);
      }
      words_ = ids_.size() / kWordBits + 1;
      bits_.resize(upstream.size() * words_);
      for (const auto& own : own_bits)
        bits_[own.first * words_ + own.second / kWordBits] |= uint64(1) << own.second % kWordBits;
      for (Node* node : upstream)
        for (Node* input : node->inputs())
          for (size_t w = 0; input->tflag == visit_ && w < words_; ++w)
            bits_[node->custom_data * words_ + w] |= bits_[input->custom_data * words_ + w];
    }

    bool follows_target(const Node* node) const { return node->tflag == visit_ && has(node, 0); }

    void append_sources(const Node* node, vector<int64>& ids) const {
      for (size_t bit = 1; bit < ids_.size(); ++bit)
        if (has(node, bit)) ids.push_back(ids_[bit]);
    }

   private:
    static constexpr size_t kWordBits = 64;

    bool has(const Node* node, size_t bit) const {
      return bits_[node->custom_data * words_ + bit / kWordBits] >> bit % kWordBits & 1;
    }

    const int64 visit_;
    vector<int64> ids_{0};
    size_t words_;
    vector<uint64> bits_;
  };

  // One target of the pass that made a cut.
  struct Witness {
    Var* target;
    int64 id;
  };

  Lost lost_;
  // Jittor frees a Var that no held one leads to, and with it the note. These live for as long as they lead to one.
  unordered_map<Var*, Witness> kept_;
};

}  // namespace jsparse
