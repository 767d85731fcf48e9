#include "kiln/core/shape.hpp"

#include <ostream>

#include "core/fail.hpp"

namespace kiln {

void Shape::refuse_rank() { detail::fail("shape: a tensor has at most {} axes", max_rank); }

void Shape::refuse_axis(int axis) const {
  detail::fail("shape: axis {} is out of range for {}", axis, *this);
}

std::string to_string(const Shape& shape) {
  std::string text = "[";
  for (const std::int64_t size : shape) {
    if (text.size() > 1) text += ", ";
    text += std::to_string(size);
  }
  return text + "]";
}

std::ostream& operator<<(std::ostream& stream, const Shape& shape) { return stream << to_string(shape); }

}  // namespace kiln
