#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "cuda/api/context.hpp"
#include "runtime/tuning/candidate.hpp"

namespace kiln::detail::cuda {

/// The device addresses of a matmul's a, b, addend and result, or of a convolution's x, weight and y. In a
/// backward pass, dx, dw and dy take the places of x, the weight and y.
using Addresses = std::array<std::byte*, 4>;

Addresses addresses_of(const runtime::Operands& operands);

/// The code behind a candidate, for fixed sizes, strides and dtype. Any thread may launch it.
class Algorithm {
 public:
  virtual ~Algorithm() = default;

  virtual std::size_t workspace_bytes() const = 0;
  /// Estimates the memory that the algorithm holds while the tuner remembers it.
  virtual std::size_t retained_bytes() const { return runtime::Candidate().retained_bytes; }

  /// Queues the work on `PrimaryContext::stream()`, with the context current. It writes all of the result,
  /// and otherwise only the workspace.
  virtual void launch(const Addresses& addresses, std::byte* workspace) const = 0;
};

using Algorithms = std::vector<std::unique_ptr<Algorithm>>;

runtime::Candidate as_candidate(const PrimaryContext& context, std::string name,
                                std::shared_ptr<const Algorithm> algorithm);

/// Names a library's algorithms "library/0", "library/1" and so on.
runtime::Candidates as_candidates(const PrimaryContext& context, std::string_view library,
                                  std::size_t version, Algorithms algorithms);

}  // namespace kiln::detail::cuda
