#include "kiln/data/idx.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <string>
#include <string_view>
#include <utility>

#include "data/guess_format.hpp"
#include "data/input_file.hpp"

// An IDX file is two zero bytes, a byte for the type, a byte for the rank, a 32-bit size for each axis, and
// the elements in row-major order. Everything is big-endian.
namespace kiln::detail {
namespace {

using Word = std::array<std::uint8_t, 4>;

std::size_t read_word(InputFile& file, Word& word) {
  return file.read(std::as_writable_bytes(std::span(word)));
}

[[noreturn]] void refuse_magic(InputFile& file, std::span<const std::uint8_t> magic) {
  std::array<char, 64> rest{};
  std::string start(magic.begin(), magic.end());
  start.append(rest.data(), file.read(std::as_writable_bytes(std::span(rest))));
  // `InputFile` has already removed one layer of gzip.
  if (start.starts_with("\x1f\x8b"))
    file.refuse("not an IDX file: it looks like gzip that was compressed twice");
  if (const std::string_view format = guess_format(start); !format.empty()) {
    file.refuse("not an IDX file: it looks like {}", format);
  }
  std::string bytes;
  for (const std::uint8_t byte : magic) bytes += fmt::format(" {:02x}", byte);
  file.refuse("not an IDX file: expected it to start with the bytes 00 00, got{}", bytes);
}

DType element_type(const InputFile& file, std::uint8_t code) {
  switch (code) {
    case 0x08: return DType::u8;
    case 0x09: return DType::i8;
    case 0x0b: return DType::i16;
    case 0x0c: return DType::i32;
    case 0x0d: return DType::f32;
    case 0x0e: return DType::f64;
    default: file.refuse("unknown element type: expected 0x08, 0x09 or 0x0b to 0x0e, got {:#04x}", code);
  }
}

TensorSpec read_header(InputFile& file) {
  Word word{};
  const std::size_t count = read_word(file, word);
  if (count == 0) file.refuse("the file is empty");
  if (word[0] != 0 || word[1] != 0) refuse_magic(file, std::span(word).first(count));
  if (count < word.size()) file.refuse("the header is truncated: expected 4 bytes or more, got {}", count);

  TensorSpec spec{{}, element_type(file, word[2])};
  const int rank = word[3];
  if (rank > max_rank) file.refuse("expected a rank of at most {}, got {}", max_rank, rank);
  for (int axis = 0; axis < rank; ++axis) {
    if (read_word(file, word) < word.size()) {
      file.refuse("the header is truncated: expected {} sizes, got {}", rank, axis);
    }
    std::int64_t size = 0;
    for (const std::uint8_t byte : word) size = size << 8 | byte;
    spec.shape.push_back(size);
  }
  return spec;
}

void check_declared_size(const InputFile& file, const TensorSpec& spec) {
  // The other sizes must not overflow even if one axis is empty, since strides are their products.
  auto bytes = static_cast<std::int64_t>(size_of(spec.dtype));
  for (const std::int64_t size : spec.shape) {
    if (size == 0) continue;
    if (bytes > std::numeric_limits<std::int64_t>::max() / size) {
      file.refuse("the declared size overflows: {} {}", spec.dtype, spec.shape);
    }
    bytes *= size;
  }
  if (file.is_too_small_for(spec.bytes())) {
    file.refuse("the data is truncated: {} {} takes {} bytes, too many for a file of {}", spec.dtype,
                spec.shape, spec.bytes(), *file.stored_size());
  }
}

/// The memory grows as the data arrives, so that a false header cannot claim much of it.
std::vector<std::byte> read_elements(InputFile& file, const TensorSpec& spec) {
  const std::size_t first_capacity = std::max<std::size_t>(file.stored_size().value_or(0), 1 << 20);
  std::vector<std::byte> bytes;
  while (bytes.size() < spec.bytes()) {
    std::vector<std::byte> grown =
        host_vector<std::byte>(std::min(spec.bytes(), std::max(first_capacity, 4 * bytes.size())));
    std::ranges::copy(bytes, grown.begin());
    const std::size_t filled = bytes.size() + file.read(std::span(grown).subspan(bytes.size()));
    if (filled < grown.size()) {
      file.refuse("the data is truncated: {} {} takes {} bytes, got {}", spec.dtype, spec.shape, spec.bytes(),
                  filled);
    }
    bytes = std::move(grown);
  }
  return bytes;
}

/// Reads on for a while, because damage to a gzip stream can lengthen its content and shows only in the CRC.
void expect_end(InputFile& file, const TensorSpec& spec) {
  constexpr std::size_t most_read = 1 << 20;
  std::array<std::byte, 4096> scratch{};
  std::size_t extra = 0;
  while (extra < most_read) {
    const std::size_t count = file.read(scratch);
    if (count == 0) break;
    extra += count;
  }
  if (extra > 0)
    file.refuse("trailing data after the {} bytes of {} {}", spec.bytes(), spec.dtype, spec.shape);
}

void to_native_byte_order(HostData& data) {
  const auto width = static_cast<std::ptrdiff_t>(size_of(data.spec.dtype));
  if (std::endian::native == std::endian::big || width == 1) return;
  for (auto element = data.bytes.begin(); element != data.bytes.end(); element += width) {
    std::reverse(element, element + width);
  }
}

}  // namespace

HostData read_idx(const std::filesystem::path& path) {
  InputFile file("load_idx", path);
  const TensorSpec spec = read_header(file);
  check_declared_size(file, spec);
  HostData data{spec, read_elements(file, spec)};
  expect_end(file, spec);
  to_native_byte_order(data);
  return data;
}

}  // namespace kiln::detail
