#pragma once

#include "kiln/ops/composite/fwd.hpp"

namespace kiln::ops {

/// (x) -> x, with no gradient. It is `detach` for code that does not know the backend.
struct Detach {
  std::string_view name() const { return "detach"; }
  detail::ResultSpecs results(detail::Specs inputs) const;
  detail::AnyTensors define(detail::AnyTensors& inputs) const;

  friend bool operator==(const Detach&, const Detach&) = default;
};

}  // namespace kiln::ops
