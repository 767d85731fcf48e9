#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>

namespace kiln::detail::capture {

/// Notices when a function would reach other cells though no cell was touched: a vector of caches or layers
/// was swapped as a whole, or a pointer was pointed at another model.
///
/// C++ cannot list what a function refers to, so this searches from the function object's bytes, as a
/// conservative garbage collector does. A word that is wrongly taken for such a pointer costs one more
/// recording.
class PointerWatch {
 public:
  using Word = std::uintptr_t;
  /// The addresses of the objects through which the function used its cells and settings.
  using Targets = std::set<Word>;

  struct Roots {
    std::span<const std::byte> function;
    /// The stack below this has only Kiln's own frames, and those of calls that have returned.
    const void* caller_frame;
  };

  void search(const Roots& roots, const Targets& targets);

  bool has_changed() const;
  /// For when the function has turned out to reach the same cells as before.
  void excuse_changes(const Roots& roots, const Targets& targets);

 private:
  class Search;

  /// What lies `offset` bytes into an object, and leads to a target.
  struct Landmark {
    Word offset;
    /// The first word of the target's state, which tells its class. A vector has none.
    std::optional<Word> kind;
  };

  struct Watched {
    Word value;
    bool is_captured = false;
    bool is_vector = false;
    /// A pointer that the function has not captured itself may be any variable nearby. So it counts as
    /// changed only if its new object has this too.
    std::optional<Landmark> landmark = {};

    bool differs(std::span<const Word> now) const;
  };

  /// By their addresses.
  std::map<Word, Watched> words_;
  int spare_searches_ = 2;
};

}  // namespace kiln::detail::capture
