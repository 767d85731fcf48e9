#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "kiln/core/shape.hpp"

// Reference cases: calls of ops with the results and gradients that they must give. docs/cases.md has the
// format.
namespace kiln::cases {

/// A tensor's row-major elements. Only the list that suits the dtype is filled, so that integers stay exact.
/// A complex element is two reals.
struct Elements {
  TensorSpec spec;
  std::vector<double> reals;
  std::vector<std::int64_t> integers;
};

/// An argument of an op.
struct Value {
  using List = std::vector<Value>;

  std::variant<bool, std::int64_t, double, std::string, Elements, List> held;
};

using Values = std::map<std::string, Value, std::less<>>;

struct Case {
  std::string id;
  std::string op;
  Values arguments;
  std::vector<Elements> outputs;
  /// What is fed to each output. Empty if nothing is differentiable.
  std::vector<std::optional<Elements>> output_gradients;
  /// By argument: one for a tensor, and one for each tensor of a list.
  std::map<std::string, std::vector<Elements>> gradients;
};

/// The cases of every `*.jsonl` and `*.jsonl.gz` in `folder`, in the order of the files' names. An `Error`
/// names the file and the line of whatever cannot be read; a folder without cases is one too.
std::vector<Case> read_cases(const std::filesystem::path& folder);

/// Parses what a case has under "args".
Values parse_values(std::string_view json);

/// The number that "nan", "inf" or "-inf" stands for.
std::optional<double> special_number(std::string_view text);

}  // namespace kiln::cases
