#include "runtime/about.hpp"

#include "cpu/isa.hpp"
#include "kiln/runtime/settings.hpp"

namespace kiln::detail::cpu {

runtime::Parts parts() {
  const auto instruction_sets = [] {
    const Kernels& best = best_kernels();
    std::string names;
    for (const Isa& isa : usable_isas())
      names.append(names.empty() ? "" : ", ")
          .append(isa.name)
          .append(isa.kernels == &best ? " (in use)" : "");
    return names;
  };
  return {{"kernels", runtime::version_or_reason(instruction_sets)},
          {"threads", std::to_string(get_num_threads())}};
}

}  // namespace kiln::detail::cpu
