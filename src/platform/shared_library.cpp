#include "platform/shared_library.hpp"

#include <filesystem>

#include <dlfcn.h>

#include "core/fail.hpp"

namespace kiln::detail {
namespace {

std::string loader_message() {
  const char* const message = dlerror();
  return message != nullptr ? message : "the loader gave no reason";
}

}  // namespace

SharedLibrary::SharedLibrary(std::span<const std::string> names) {
  std::string reasons;
  for (const std::string& name : names) {
    handle_ = dlopen(name.c_str(), RTLD_LAZY | RTLD_LOCAL);
    if (handle_ != nullptr) return;
    reasons += (reasons.empty() ? "" : "; ") + loader_message();
  }
  fail("{}", reasons);
}

void SharedLibrary::preload_beside(const char* name, const std::string& file) const {
  Dl_info info{};
  if (dladdr(symbol(name), &info) == 0) return;
  dlopen(std::filesystem::path(info.dli_fname).replace_filename(file).c_str(), RTLD_LAZY | RTLD_LOCAL);
}

void* SharedLibrary::symbol(const char* name) const {
  void* const address = dlsym(handle_, name);
  if (address == nullptr) fail("{}", loader_message());
  return address;
}

}  // namespace kiln::detail
