#include "core/fail.hpp"

namespace kiln::detail {

void throw_error(fmt::string_view format, fmt::format_args arguments) {
  throw Error(fmt::vformat(format, arguments));
}

}  // namespace kiln::detail
