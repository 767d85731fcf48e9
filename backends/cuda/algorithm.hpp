#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "runtime/candidate.hpp"

namespace kiln::detail::cuda {

/// The device addresses of a product's a, b, addend and result, or of a convolution's x, weight and y. Each
/// of the latter stands for its gradient where the pass has that instead.
using Addresses = std::array<std::byte*, 4>;

Addresses addresses_of(const runtime::Operands& operands);

/// One way to run an op whose sizes, strides and dtype are fixed. Any thread may launch it.
class Algorithm {
 public:
  virtual ~Algorithm() = default;

  virtual std::size_t workspace_bytes() const = 0;
  /// As `runtime::Candidate::retained_bytes`.
  virtual std::size_t retained_bytes() const { return runtime::Candidate().retained_bytes; }

  /// Queues the work on `Context::stream()`, with the context current. It writes all of the result, and
  /// otherwise only the workspace.
  virtual void launch(const Addresses& addresses, std::byte* workspace) const = 0;
};

using Algorithms = std::vector<std::unique_ptr<Algorithm>>;

runtime::Candidate as_candidate(std::string name, std::shared_ptr<const Algorithm> algorithm);

/// What a library proposes, as "library/0", "library/1" and so on.
runtime::Candidates as_candidates(std::string_view library, std::size_t version, Algorithms algorithms);

}  // namespace kiln::detail::cuda
