#include "kiln/ops/autocast.hpp"

#include <utility>

#include "core/fail.hpp"
#include "ops/operators.hpp"
#include "ops/scopes.hpp"

namespace kiln {

using detail::autocast_mode;

Autocast::Autocast(DType dtype, bool enabled) : outer_(autocast_mode) {
  if (enabled && !detail::is_half(dtype)) detail::fail("Autocast: expected bf16 or f16, got {}", dtype);
  autocast_mode = enabled ? std::optional(dtype) : std::nullopt;
}

Autocast::~Autocast() { autocast_mode = outer_; }

std::optional<DType> autocast_dtype() { return autocast_mode; }

namespace detail {
namespace {

bool is_cast(const AnyTensor& x) {
  return autocast_mode && x.defined() && compute_type(x.dtype()) == DType::f32;
}

}  // namespace

AnyTensor cast_down(AnyTensor x) { return is_cast(x) ? cast(std::move(x), *autocast_mode) : std::move(x); }

AnyTensor cast_up(AnyTensor x) { return is_cast(x) ? widen(std::move(x)) : std::move(x); }

}  // namespace detail
}  // namespace kiln
