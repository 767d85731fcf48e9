#include "kiln/core/dtype.hpp"

#include <algorithm>
#include <array>
#include <ostream>

namespace kiln {

DType promote_types(DType a, DType b) {
  const auto [narrow, wide] = std::minmax(a, b);
  // The two pairs in which neither type holds the other's values.
  if (narrow == DType::u8 && wide == DType::i8) return DType::i16;
  if (narrow == DType::f16 && wide == DType::bf16) return DType::f32;
  return wide;
}

std::string to_string(DType dtype) {
  constexpr std::array<const char*, detail::dtype_count> names{"bool", "u8",  "i8",   "i16", "i32",
                                                               "i64",  "f16", "bf16", "f32", "f64"};
  const auto index = static_cast<std::size_t>(dtype);
  return index < names.size() ? names[index] : "dtype " + std::to_string(index);
}

std::ostream& operator<<(std::ostream& stream, DType dtype) { return stream << to_string(dtype); }

}  // namespace kiln
