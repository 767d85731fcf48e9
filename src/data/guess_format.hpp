#pragma once

#include <string_view>

namespace kiln::detail {

/// What a file that is not of the expected format seems to be, such as "a Git LFS pointer". Empty if it is
/// nothing that a failed download or a mix-up tends to leave.
std::string_view guess_format(std::string_view start);

/// Throws an `Error` that says so if the file seems to be of another format than the `expected` one.
void refuse_other_format(std::string_view expected, std::string_view start);

}  // namespace kiln::detail
