#include "kiln/core/scalar.hpp"

#include "core/elements.hpp"

namespace kiln {

std::int64_t Scalar::integer() const {
  return dtype_ == DType::f64 ? detail::convert_element<std::int64_t>(real_) : integer_;
}

}  // namespace kiln
