#pragma once

#include <cstdint>
#include <map>
#include <span>

#include "kiln/autodiff/graph.hpp"

// What nodes keep for backward: tensors, or under `checkpointing::Balanced` the means to compute them again.
namespace kiln::detail::autodiff {

class Recipe;

/// A tensor of the backend below, or its recipe, or neither.
struct Saved {
  AnyTensor value;
  Ref<Recipe> recipe;

  static Saved of(const Variable& variable);
};

/// What a node has saved of its op's inputs and results, each at its position.
struct SavedTensors {
  SmallVector<Saved, 2> inputs;
  SmallVector<Saved, 2> results;

  bool empty() const { return inputs.empty() && results.empty(); }
};

/// A memory-bound op whose first result is computed again when backward needs it.
class Recipe final : public RefCounted {
 public:
  /// The recipe of the call that `node` records. Null if the result is better kept.
  static Ref<Recipe> of(const Node& node, const ops::Call& call, std::span<const ops::Handle> inputs);

 private:
  friend class Recomputed;

  /// A kept tensor that the recipe holds, itself or through other recipes.
  struct Source {
    const ops::Value* value;
    std::size_t bytes;
  };

  void add_source(const Source& source);

  ops::Op op_;
  SmallVector<Saved, 2> inputs_;
  SmallVector<Source, 2> sources_;
  /// The sequence number of the op's node. No older node can have saved the recipe.
  std::uint64_t sequence_ = 0;
  int depth_ = 1;
};

inline Saved Saved::of(const Variable& variable) {
  if (variable.recipe) return {{}, Ref<Recipe>::downcast(variable.recipe)};
  return {variable.value, {}};
}

/// The values that a backward pass has recomputed, so that each recipe runs only once.
class Recomputed {
 public:
  AnyTensor value_of(Saved saved) { return saved.recipe ? follow(*saved.recipe) : std::move(saved.value); }

  /// Drops what no node older than `sequence` can need.
  void forget_from(std::uint64_t sequence) {
    if (!values_.empty()) values_.erase(values_.lower_bound(sequence), values_.end());
  }

 private:
  AnyTensor follow(const Recipe& recipe);

  std::map<std::uint64_t, AnyTensor> values_;
};

}  // namespace kiln::detail::autodiff
