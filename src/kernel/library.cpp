#include "kernel/library.hpp"

#include <map>
#include <mutex>

#include "core/fork.hpp"
#include "kiln/core/immortal.hpp"

namespace kiln::detail::kernel {

kiln::ir::Program library_kernel(const std::string& name,
                                 const std::function<void(kiln::ir::Builder&)>& write,
                                 const kiln::ir::KernelOptions& options) {
  struct Library {
    Mutex mutex;
    std::map<std::string, kiln::ir::Program> programs;
  };
  static Immortal<Library> library;
  const std::scoped_lock lock(library->mutex);
  const auto found = library->programs.find(name);
  if (found != library->programs.end()) return found->second;
  return library->programs.emplace(name, kiln::ir::kernel(name, write, options)).first->second;
}

}  // namespace kiln::detail::kernel
