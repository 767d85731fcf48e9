#pragma once

#include <memory>

#include "kiln/core/append_only_map.hpp"

namespace kiln::detail {

/// Derived data that is destroyed with its object. Lookups take no lock, and a copy starts out empty.
class Attachments {
 public:
  Attachments() = default;
  Attachments(const Attachments& /*other*/) {}
  Attachments& operator=(const Attachments&) = delete;

  /// The `T` under `key`, from `make()` if there is none yet. A key is an address that stands for one type.
  template <class T, class Make>
  T& find_or_make(const void* key, const Make& make) const {
    return *static_cast<T*>(
        values_.find_or_make(key, 0, [&] { return std::shared_ptr<void>(make()); }).get());
  }

 private:
  mutable AppendOnlyMap<const void*, std::shared_ptr<void>, 1> values_;
};

}  // namespace kiln::detail
