#include "kiln/core/dtype.hpp"

#include <algorithm>
#include <ostream>

namespace kiln {

using detail::DTypeTraits;

static_assert(std::ranges::all_of(detail::dtype_table, [](const DTypeTraits& row) {
  return &detail::traits_of(row.dtype) == &row;
}));

DType promote_types(DType a, DType b) {
  const DTypeTraits& first = detail::traits_of(a);
  const DTypeTraits& second = detail::traits_of(b);
  if (is_complex(a) || is_complex(b))
    return detail::complex_type(promote_types(detail::real_type(a), detail::real_type(b)));
  if (first.kind != second.kind) return first.kind > second.kind ? a : b;
  // Within a kind, the result is the smallest type that holds the values of both.
  const DTypeTraits* smallest = nullptr;
  for (const DTypeTraits& row : detail::dtype_table) {
    const auto holds = [&](const DTypeTraits& other) {
      return row.kind == other.kind && row.digits >= other.digits && row.range >= other.range &&
             (row.is_signed || !other.is_signed);
    };
    if (holds(first) && holds(second) && (smallest == nullptr || row.bytes < smallest->bytes))
      smallest = &row;
  }
  return smallest != nullptr ? smallest->dtype : DType::f64;
}

std::string to_string(DType dtype) {
  const int index = static_cast<int>(dtype);
  return index < detail::dtype_count ? std::string(detail::traits_of(dtype).name)
                                     : "dtype " + std::to_string(index);
}

std::ostream& operator<<(std::ostream& stream, DType dtype) { return stream << to_string(dtype); }

}  // namespace kiln
