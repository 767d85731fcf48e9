#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "core/fail.hpp"

namespace kiln::detail {

/// The prefix of an error message about a file.
inline std::string about_file(std::string_view op, const std::filesystem::path& path) {
  return fmt::format("{}: '{}'", op, path.string());
}

/// Calls `work()`, and prefixes the message of any `Error` that it throws with `subject`.
decltype(auto) in_context(std::string_view subject, const auto& work) {
  try {
    return work();
  } catch (const OutOfMemory& error) {
    throw OutOfMemory(fmt::format("{}: {}", subject, error.what()));
  } catch (const Error& error) {
    fail("{}: {}", subject, error.what());
  }
}

}  // namespace kiln::detail
