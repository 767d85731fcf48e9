#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "kiln/core/error.hpp"
#include "kiln/ir/program.hpp"

namespace kiln::ir {

/// Why a program's gradient cannot be derived. The message names the culprit, and what to do.
class AutodiffError : public Error {
 public:
  enum class Kind : std::uint8_t {
    buffer_not_found,       ///< The program has no such input or output.
    unsupported_statement,  ///< The gradient passes through something that cannot be run backward.
    not_differentiable,     ///< A buffer holds integers, or reaches the outputs only through integers.
  };

  AutodiffError(Kind kind, std::string culprit, const std::string& message)
      : Error(message), kind_(kind), culprit_(std::move(culprit)) {}

  Kind kind() const { return kind_; }
  /// A buffer's name, or a statement or an expression as the program prints it.
  const std::string& culprit() const { return culprit_; }

 private:
  Kind kind_;
  std::string culprit_;
};

/// Where the gradients of a program's outputs come from.
enum class Seed : std::uint8_t {
  ones,   ///< All ones, which differentiates the sum of the outputs.
  given,  ///< Each output's gradient is an extra input, `grad_<name>`.
};

struct GradOptions {
  Seed seed = Seed::ones;
};

/// The program that computes the gradients of `program`'s `inputs` from those of its `outputs`.
///
/// Its inputs are `program`'s inputs and outputs as they were declared, and then any given gradients in the
/// order of `outputs`. Its outputs are a `grad_<name>` for each of `inputs`, which have their shapes. It is
/// launched with the same threads and scalars.
Program grad(const Program& program, const std::vector<std::string>& outputs,
             const std::vector<std::string>& inputs, const GradOptions& options = {});

/// The gradient that flows through one assignment, store or atomic of the forward program.
struct Pullback {
  /// The statement's index among the forward program's writes, whichever gradients were requested.
  int id = 0;
  std::string statement;
  /// The gradient of the value that the statement writes, as the gradient program prints it, or "0".
  std::string adjoint;
};

struct GradWithPullback {
  Program program;
  /// Sorted by decreasing id.
  std::vector<Pullback> pullbacks;
};

/// Like `grad`, but also returns a `Pullback` for each write of the forward program.
GradWithPullback grad_with_pullback(const Program& program, const std::vector<std::string>& outputs,
                                    const std::vector<std::string>& inputs, const GradOptions& options = {});

}  // namespace kiln::ir
