#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <vector>

#include "cuda/context.hpp"
#include "kiln/core/append_only_map.hpp"
#include "runtime/engine.hpp"

namespace kiln::detail::cuda {

/// The device addresses of an op's inputs and of its result, in an order that the op's algorithms agree on.
using Addresses = std::array<std::byte*, 4>;

/// The greatest power of two that divides `address`, up to the 16 bytes that the widest access needs.
int alignment_of(const std::byte* address);

/// One way to run an op whose sizes, strides and dtype are fixed. Any thread may launch it.
class Algorithm {
 public:
  virtual ~Algorithm() = default;

  virtual std::size_t workspace_bytes() const = 0;

  /// Queues the work on `Context::stream()`, with the context current. It writes all of the result, and
  /// otherwise only the workspace.
  virtual void launch(const Addresses& addresses, std::byte* workspace) const = 0;

  /// Launches with a workspace from the engine's pool.
  void run(runtime::Engine& engine, const Addresses& addresses) const;
};

using Algorithms = std::vector<std::unique_ptr<Algorithm>>;

/// The fastest of the candidates that run and that can be recorded, or null if none does. They come most
/// promising first; without `timed`, or during a recording, the first is taken. The trials write over the
/// result at `addresses`, which no one else may have seen yet.
std::unique_ptr<Algorithm> choose_algorithm(Context& context, runtime::Engine& engine, Algorithms candidates,
                                            const Addresses& addresses, bool timed);

/// The algorithm that was chosen for each problem. Nothing can be tried during a recording, so a choice made
/// then serves recordings only, until the problem is met outside one.
template <class Problem>
class Choices {
 public:
  /// Null where `choose()` found none.
  template <class Choose>
  const Algorithm* find_or_choose(const Context& context, const Problem& problem, std::size_t hash,
                                  const Choose& choose) {
    const bool is_untried = context.is_recording() && tried_.find(problem, hash) == nullptr;
    return (is_untried ? untried_ : tried_).find_or_make(problem, hash, choose).get();
  }

 private:
  AppendOnlyMap<Problem, std::unique_ptr<Algorithm>> tried_;
  AppendOnlyMap<Problem, std::unique_ptr<Algorithm>> untried_;
};

}  // namespace kiln::detail::cuda
