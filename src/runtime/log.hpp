#pragma once

#include <iosfwd>
#include <string_view>

// Where plans and generated kernels are printed, if the user asks for that.
namespace kiln::detail::runtime {

/// Null turns the log off. It starts as standard error if `KILN_FUSION_LOG` is on.
void set_log(std::ostream* stream);
bool is_logging();
void write_log(std::string_view text);

}  // namespace kiln::detail::runtime
