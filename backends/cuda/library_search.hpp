#pragma once

#include <span>
#include <string>

#include "runtime/shared_library.hpp"

namespace kiln::detail::cuda {

/// Opens the first of `files` that the loader finds, or that lies under a folder that the environment names,
/// under one whose headers Kiln was built with, or in the toolkit's usual place. The `Error` lists them all.
runtime::SharedLibrary find_library(std::span<const std::string> files);

}  // namespace kiln::detail::cuda
