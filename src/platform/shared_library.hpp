#pragma once

#include <span>
#include <string>

namespace kiln::detail {

/// A library that is opened while the program runs, so that the program also starts where it is missing.
/// It is never closed, since a driver's own threads and exit handlers outlive every user.
class SharedLibrary {
 public:
  /// Opens the first of `names` that loads. If none does, the `Error` gives the reason for each.
  explicit SharedLibrary(std::span<const std::string> names);

  /// Throws an `Error` if the library has no such function.
  template <class Function>
  Function* function(const char* name) const {
    return reinterpret_cast<Function*>(symbol(name));
  }

  /// Loads `file`, if present, from the folder of the library that defines the function `name`. A later
  /// `dlopen` by bare name then finds `file`, even in a folder that the loader does not search.
  void preload_beside(const char* name, const std::string& file) const;

 private:
  void* symbol(const char* name) const;

  void* handle_ = nullptr;
};

}  // namespace kiln::detail

/// Declares a data member with the name and type of a declared C function, and fills it from `library`.
/// Where the header renames the function by a macro to select its version, that version is the one loaded.
#define KILN_DETAIL_IMPORT(library, name) KILN_DETAIL_IMPORT_EXPANDED(library, name)
// NOLINTBEGIN(bugprone-macro-parentheses): `name` is being declared.
#define KILN_DETAIL_IMPORT_EXPANDED(library, name) \
  decltype(&::name) name = library.function<decltype(::name)>(#name)
// NOLINTEND(bugprone-macro-parentheses)
