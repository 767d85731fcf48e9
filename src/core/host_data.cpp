#include "kiln/core/host_data.hpp"

#include <cstring>

#include "core/elements.hpp"
#include "core/fail.hpp"

namespace kiln::detail {

void refuse_host_allocation(std::size_t count, std::size_t element_bytes) {
  throw OutOfMemory(
      fmt::format("out of host memory: cannot allocate {} elements of {} bytes", count, element_bytes));
}

void convert_elements(DType from, std::span<const std::byte> source, DType to, std::span<std::byte> target) {
  if (is_complex(from) != is_complex(to)) fail("cannot convert elements of {} to {}", from, to);
  if (is_complex(from)) return convert_elements(real_type(from), source, real_type(to), target);
  const std::size_t count = source.size() / size_of(from);
  visit_dtype(from, [&]<class From>(std::type_identity<From>) {
    visit_dtype(to, [&]<class To>(std::type_identity<To>) {
      for (std::size_t i = 0; i < count; ++i) {
        From value;
        std::memcpy(&value, source.data() + i * sizeof(From), sizeof(From));
        const auto converted = convert_element<To>(value);
        std::memcpy(target.data() + i * sizeof(To), &converted, sizeof(To));
      }
    });
  });
}

}  // namespace kiln::detail
