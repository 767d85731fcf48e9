#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "kiln/kiln.hpp"

namespace kiln::test {

/// A file of tests/fixtures, or of the folder that `KILN_FIXTURES` names where the tests have been moved.
std::filesystem::path fixture(const std::string& name);

/// What PyTorch computed under the names that start with `prefix`, without that, on the default device.
StateDict<> from_pytorch(const std::string& prefix);

/// Returns the path, and makes its folders.
std::filesystem::path write_file(const std::filesystem::path& path, std::string_view content);
std::string read_file(const std::filesystem::path& path);

}  // namespace kiln::test
