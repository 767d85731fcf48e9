#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/kiln.hpp"

namespace kiln::test {

/// Forces a candidate while it lives.
class Forced {
 public:
  [[nodiscard]] Forced(TunedOp op, std::string_view name) : op_(op) { force_candidate(op, name); }
  Forced(const Forced&) = delete;
  Forced& operator=(const Forced&) = delete;
  ~Forced() { force_candidate(op_, {}); }

 private:
  TunedOp op_;
};

/// Turns deterministic mode on while it lives.
class Deterministic {
 public:
  [[nodiscard]] Deterministic() { set_deterministic(true); }
  Deterministic(const Deterministic&) = delete;
  Deterministic& operator=(const Deterministic&) = delete;
  ~Deterministic() { set_deterministic(false); }
};

/// The choice behind the default device's latest call of `op`.
TuningChoice latest_choice(TunedOp op);

/// The names of the candidates for the last `op` in `compute`, on the default device.
std::vector<std::string> candidates_for(TunedOp op, const std::function<Tensor<>()>& compute);

}  // namespace kiln::test
