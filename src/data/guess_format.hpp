#pragma once

#include <string_view>

namespace kiln::detail {

/// Names the format that a file seems to have, such as "a Git LFS pointer". It knows only what failed
/// downloads and mix-ups tend to leave, and returns an empty string otherwise.
std::string_view guess_format(std::string_view start);

/// Throws an `Error` if the file is empty, or if `guess_format` recognizes it.
void refuse_other_format(std::string_view expected, std::string_view start);

}  // namespace kiln::detail
