// Binary PGM and PPM: a header of three numbers as text, and then the samples.
#include <algorithm>
#include <charconv>

#include "data/images/decoders.hpp"

namespace kiln::detail::images {
namespace {

/// Consumes a number from `rest`, with the whitespace and comments before it and one byte after it.
int take_number(std::string_view& rest) {
  const auto skip_to = [&](std::size_t position) { rest.remove_prefix(std::min(position, rest.size())); };
  constexpr std::string_view space = " \t\r\n\v\f";
  for (skip_to(rest.find_first_not_of(space)); rest.starts_with('#'); skip_to(rest.find_first_not_of(space)))
    skip_to(rest.find_first_of("\r\n"));
  int number = 0;
  const auto [end, error] = std::from_chars(rest.begin(), rest.end(), number);
  if (error != std::errc()) refuse_damaged("its header lacks a number");
  skip_to(end - rest.begin() + 1);
  return number;
}

}  // namespace

Image decode_pnm(std::string_view file) {
  const int channels = file.starts_with("P6") ? 3 : 1;
  std::string_view rest = file.substr(2);
  const int width = take_number(rest);
  const int height = take_number(rest);
  const int largest = take_number(rest);
  if (largest < 1 || largest > 65535) refuse_damaged("its largest value is not from 1 to 65535");
  const bool is_deep = largest > 255;
  check_size(width, height, rest, channels * (is_deep ? 16 : 8));

  Image image(width, height, is_deep ? DType::i32 : DType::u8);
  const auto* const bytes = reinterpret_cast<const std::uint8_t*>(rest.begin());
  for (std::int64_t i = 0; i < 3 * image.width() * image.height(); ++i) {
    const std::int64_t sample = channels == 3 ? i : i / 3;
    const int value = is_deep ? bytes[2 * sample] << 8 | bytes[2 * sample + 1] : bytes[sample];
    if (value > largest) refuse_damaged("a sample is above its largest value");
    if (is_deep) {
      image.row<std::int32_t>(0)[i] = value;
    } else {
      image.row(0)[i] = static_cast<std::uint8_t>((value * 255 + largest / 2) / largest);
    }
  }
  return image;
}

}  // namespace kiln::detail::images
