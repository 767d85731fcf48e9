#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>

#include "autodiff/rules/rules.hpp"
#include "kiln/autodiff/graph.hpp"

// What nodes keep for backward: tensors, or the means to compute them again.
namespace kiln::detail::autodiff {

class Recipe;

/// A tensor of the backend below, or its recipe, or neither.
struct Saved {
  AnyTensor value;
  Ref<Recipe> recipe;

  /// `reader` is the op whose gradient, or whose recipe, will read the variable.
  static Saved of(const Variable& variable, const ops::Op& reader);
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
  // These make the recipe of the call that `node` records, or return null if the result is better kept.

  /// Under `checkpointing::Balanced`, which trades time for memory.
  static Ref<Recipe> if_smaller(const Node& node, const ops::Call& call, std::span<const ops::Handle> inputs);
  /// By default. The recipe serves only the gradients that fuse with it, and adds next to no memory traffic.
  static Ref<Recipe> if_free(const Node& node, Saves saves, const ops::Call& call,
                             std::span<const ops::Handle> inputs, Executor& below);

  /// Keeps a norm's statistics, so that following the recipe needs no reduction.
  void keep_statistics(const Handles& results, Executor& below);

 private:
  friend class Recomputed;
  friend struct Saved;

  /// A kept tensor that the recipe holds, itself or through other recipes.
  struct Source {
    const ops::Value* value;
    std::size_t bytes;
    /// Whether backward reads the tensor about then in any case, for one of the recipe's own ops.
    bool is_read_anyway;
  };

  static Ref<Recipe> make(const Node& node, Saves saves, const ops::Call& call,
                          std::span<const ops::Handle> inputs);
  void add_source(const Source& source);

  ops::Op op_;
  SmallVector<Saved, 2> inputs_;
  SmallVector<Source, 2> sources_;
  /// The sequence number of the op's node. No older node can have saved the recipe.
  std::uint64_t sequence_ = 0;
  int depth_ = 1;
  /// The sequence number of a norm that the recipe runs, and whether its own op reads the result of another.
  std::optional<std::uint64_t> norm_;
  bool joins_norms_ = false;
  bool needs_fusion_ = false;
};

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
