#pragma once

#include <cstdint>
#include <utility>

#include "kiln/ops/backend.hpp"

namespace kiln::detail {

/// Notices when a variable that holds a tensor is assigned to or destroyed. It cannot tell which of the
/// variables that hold that tensor it was.
class TensorWatch {
 public:
  TensorWatch() = default;
  explicit TensorWatch(ops::Handle tensor) : tensor_(std::move(tensor)) {
    ++tensor_->watches_;
    holders_ = holders();
    reassignments_ = tensor_->reassignments_;
  }
  TensorWatch(const TensorWatch& other)
      : tensor_(other.tensor_), holders_(other.holders_), reassignments_(other.reassignments_) {
    if (tensor_) ++tensor_->watches_;
  }
  TensorWatch& operator=(TensorWatch other) noexcept {
    std::swap(tensor_, other.tensor_);
    holders_ = other.holders_;
    reassignments_ = other.reassignments_;
    return *this;
  }
  ~TensorWatch() {
    if (tensor_) --tensor_->watches_;
  }

  std::int64_t holders() const { return std::int64_t{tensor_.use_count()} - tensor_->watches_; }
  bool has_changed() const { return holders() < holders_ || tensor_->reassignments_ != reassignments_; }
  friend bool operator==(const TensorWatch& a, const TensorWatch& b) { return a.tensor_ == b.tensor_; }

 private:
  ops::Handle tensor_;
  std::int64_t holders_ = 0;
  std::uint32_t reassignments_ = 0;
};

}  // namespace kiln::detail
