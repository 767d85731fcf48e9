#include "cpu/driver.hpp"
#include "cpu/isa.hpp"
#include "kiln/cpu.hpp"
#include "kiln/runtime/settings.hpp"
#include "platform/host.hpp"
#include "runtime/about.hpp"
#include "runtime/engine.hpp"

namespace kiln {

std::string Cpu::name(const Device& /*device*/) { return "cpu"; }

std::vector<CpuDevice> Cpu::devices() { return {CpuDevice{}}; }

DeviceInfo Cpu::info(const Device& /*device*/) {
  return {detail::processor_name(), detail::physical_memory()};
}

detail::runtime::Engine& Cpu::kiln_engine(const Device& /*device*/) {
  static detail::Immortal<detail::runtime::Engine> engine(detail::cpu::make_driver());
  return *engine;
}

detail::runtime::Parts detail::cpu::parts() {
  const auto instruction_sets = [] {
    const Kernels& best = best_kernels();
    std::string names;
    for (const Isa& isa : usable_isas())
      names.append(names.empty() ? "" : ", ")
          .append(isa.name)
          .append(isa.kernels() == &best ? " (in use)" : "");
    return names;
  };
  return {{"kernels", runtime::version_or_reason(instruction_sets)},
          {"threads", std::to_string(get_num_threads())}};
}

}  // namespace kiln
