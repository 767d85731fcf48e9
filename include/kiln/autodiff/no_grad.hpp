#pragma once

namespace kiln {

/// Whether this thread's ops are recorded for `backward`.
bool is_grad_enabled();

/// While this guard lives, this thread's ops are not recorded, and save nothing.
class NoGrad {
 public:
  [[nodiscard]] NoGrad();
  NoGrad(const NoGrad&) = delete;
  NoGrad& operator=(const NoGrad&) = delete;
  ~NoGrad();

 private:
  bool was_enabled_;
  bool were_transforms_enabled_;
};

}  // namespace kiln
