#pragma once

#include <functional>
#include <optional>
#include <type_traits>
#include <utility>

#include "kiln/autodiff/recompute.hpp"

namespace kiln {

/// Calls `function(arguments...)`, and saves for backward only the tensors that it read. Backward recomputes
/// its ops from those tensors, with the same random numbers.
///
/// The function is called once and is not kept, so it may use any variable and have any effect.
template <class Function, class... Arguments>
auto checkpoint(Function&& function, Arguments&&... arguments) {
  std::optional<std::decay_t<std::invoke_result_t<Function&, Arguments&...>>> result;
  detail::autodiff::run_checkpointed([&] { result.emplace(std::invoke(function, arguments...)); });
  return std::move(*result);
}

}  // namespace kiln
