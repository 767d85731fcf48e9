#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "kiln/ops/any_tensor.hpp"

namespace kiln::detail {

using NamedTensors = std::map<std::string, AnyTensor>;

/// One object's state in a checkpoint. Reading an entry that is absent or malformed is an `Error`.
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

/// The second phase of a load, which applies the state. Everything that can fail has already happened.
using Commit = std::function<void()>;

/// An object that can be saved in a checkpoint and restored.
class Resumable {
 public:
  /// The object's name in the checkpoint.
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

/// `value` converted to `dtype` on `executor`, and computed now so that it cannot fail later.
AnyTensor conformed(const AnyTensor& value, Executor& executor, DType dtype);

}  // namespace kiln::detail
