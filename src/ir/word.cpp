#include "ir/word.hpp"

#include <bit>

#include "core/elements.hpp"

namespace kiln::detail::ir {

static_assert(std::endian::native == std::endian::little,
              "a kernel reads a narrow argument from its word's start");

Word to_word(Scalar value, DType dtype) {
  const auto as = [value]<class T>(std::type_identity<T>) {
    return value.dtype() == DType::f64 ? convert_element<T>(value.real())
                                       : convert_element<T>(value.integer());
  };
  switch (dtype) {
    case DType::boolean: return as(std::type_identity<bool>{}) ? 1 : 0;
    case DType::i32: return static_cast<std::uint32_t>(as(std::type_identity<std::int32_t>{}));
    case DType::f32: return std::bit_cast<std::uint32_t>(as(std::type_identity<float>{}));
    case DType::f64: return std::bit_cast<Word>(value.real());
    default: return static_cast<Word>(value.integer());
  }
}

Scalar from_word(Word word, DType dtype) {
  switch (dtype) {
    case DType::boolean: return word != 0;
    case DType::i32: return static_cast<std::int32_t>(word);
    case DType::f32: return std::bit_cast<float>(static_cast<std::uint32_t>(word));
    case DType::f64: return std::bit_cast<double>(word);
    default: return static_cast<std::int64_t>(word);
  }
}

}  // namespace kiln::detail::ir
