#pragma once

#include <string>
#include <string_view>

namespace bench {

/// `text` as one word of a shell command.
std::string shell_word(std::string_view text);

/// Runs a shell command and returns its standard output. Throws if it fails.
std::string output_of(const std::string& command);

}  // namespace bench
