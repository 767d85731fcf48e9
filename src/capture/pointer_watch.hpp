#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <span>

namespace kiln::detail::capture {

/// Notices when a function would reach other cells though no cell was touched: a vector of caches or layers
/// was swapped as a whole, or a captured pointer was pointed at another model.
///
/// C++ cannot list what a function refers to, so this searches from the function object's bytes, as a
/// conservative garbage collector does. A word that is wrongly taken for such a pointer costs one more
/// recording.
class PointerWatch {
 public:
  /// The addresses of the objects through which the function used its cells and settings.
  using Targets = std::set<std::uintptr_t>;

  struct Roots {
    std::span<const std::byte> function;
    /// The stack below this has only Kiln's own frames, and those of calls that have returned.
    const void* caller_frame;
  };

  PointerWatch() = default;
  PointerWatch(const Roots& roots, const Targets& targets);

  bool has_changed() const;
  /// For when the function has turned out to reach the same cells as before.
  void forget_changed();

 private:
  class Search;
  struct Watched {
    std::uintptr_t value;
    /// Otherwise the word is a variable that the function has captured.
    bool is_vector;
  };

  static bool differs(const std::pair<const std::uintptr_t, Watched>& entry);

  /// By their addresses.
  std::map<std::uintptr_t, Watched> words_;
};

}  // namespace kiln::detail::capture
