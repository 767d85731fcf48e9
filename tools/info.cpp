// kiln-info: what Kiln finds on this machine.

#include <fmt/format.h>

#include <string_view>

#include "common/command_line.hpp"
#include "dispatch/family.hpp"
#include "runtime/about.hpp"
#include "runtime/cache/disk_cache.hpp"

namespace kiln::detail {
namespace {

runtime::Parts parts_of(std::string_view backend) {
#if defined(KILN_WITH_CUDA)
  if (backend == "cuda") return cuda::parts();
#endif
#if defined(KILN_WITH_VULKAN)
  if (backend == "vulkan") return vulkan::parts();
#endif
  return backend == "cpu" ? cpu::parts() : runtime::Parts();
}

void print_line(std::string_view name, std::string_view text) { fmt::print("  {:<14} {}\n", name, text); }

void print_backend(const FamilyDefinition& definition) {
  Family family(definition);
  fmt::print("\n{}\n", definition.names.front());
  if (family.members().empty()) print_line("unavailable", family.absence());
  for (const Family::Member& member : family.members()) {
    const DeviceInfo info = member.plain().info();
    print_line(member.plain().name, fmt::format("{}, {:.1f} GiB{}", info.hardware,
                                                static_cast<double>(info.memory_bytes) / (1 << 30),
                                                info.is_software ? ", in software" : ""));
    if (!info.limitation.empty()) print_line("", "auto passes it over: " + info.limitation);
  }
  for (const auto& [name, version] : parts_of(definition.names.front())) print_line(name, version);
}

void print_all(CommandLine& line) {
  line.parse();
  fmt::print("Kiln {}, built by {}\n", KILN_VERSION, KILN_COMPILER);
  print_line("default device", runtime::version_or_reason([] { return default_device().name(); }));
  const std::filesystem::path caches = runtime::DiskCache::for_user("tuning").folder().parent_path();
  print_line("caches", caches.empty() ? "none; set KILN_CACHE_DIR" : caches.string());
  for (const FamilyDefinition& definition : builtin_families()) print_backend(definition);
}

}  // namespace
}  // namespace kiln::detail

int main(int argc, char** argv) {
  return run_program(argc, argv,
                     {"kiln-info", "Lists the devices, libraries and cache folder that Kiln finds.",
                      kiln::detail::print_all});
}
