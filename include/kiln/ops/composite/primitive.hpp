#pragma once

#include <array>

#include "kiln/ops/composite/fwd.hpp"

namespace kiln::detail {
struct PrimitiveRules;
}  // namespace kiln::detail

namespace kiln::ops {

/// An op that brings its own rules, such as a factorization or a Fourier transform, so that only a program
/// that calls it links them. All its inputs and results share their leading axes, which are a batch.
struct Primitive {
  const detail::PrimitiveRules* rules = nullptr;
  std::array<std::int64_t, 8> parameters = {};

  std::string_view name() const;
  detail::ResultSpecs results(detail::Specs inputs) const;
  detail::AnyTensors define(detail::AnyTensors& inputs) const;

  friend bool operator==(const Primitive&, const Primitive&) = default;
};

}  // namespace kiln::ops
