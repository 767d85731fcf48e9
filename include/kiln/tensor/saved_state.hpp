#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "kiln/ops/any_tensor.hpp"

namespace kiln::detail {

using NamedTensors = std::map<std::string, AnyTensor>;

/// What one object leaves in a checkpoint. Asking for something that is absent or malformed is an `Error`.
struct SavedState {
  NamedTensors tensors;
  std::map<std::string, std::string> notes;

  void note(const std::string& key, double value);
  void note(const std::string& key, std::int64_t value);

  const AnyTensor& tensor(const std::string& key) const;
  const std::string& text(const std::string& key) const;
  double real(const std::string& key) const;
  std::int64_t integer(const std::string& key) const;
  /// An integer that is not negative.
  std::int64_t count(const std::string& key) const;
};

/// Finishes a load. All that can fail has happened by the time that there is one.
using Commit = std::function<void()>;

/// What a checkpoint can hold.
class Resumable {
 public:
  /// Its name in the file.
  virtual std::string_view kind() const = 0;
  virtual SavedState save() const = 0;
  /// Checks and converts the state, and changes nothing yet.
  virtual Commit prepare_load(const SavedState& state) = 0;

 protected:
  Resumable() = default;
  Resumable(const Resumable&) = default;
  Resumable& operator=(const Resumable&) = default;
  ~Resumable() = default;
};

/// `value` in `dtype` on `executor`. It has been computed, so it cannot fail later.
AnyTensor conformed(const AnyTensor& value, Executor& executor, DType dtype);

}  // namespace kiln::detail
