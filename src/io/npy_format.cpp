#include "io/npy_format.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <set>
#include <utility>

#include "core/arithmetic.hpp"
#include "core/fail.hpp"
#include "data/guess_format.hpp"

namespace kiln::detail::npy {
namespace {

constexpr std::string_view signature = "\x93NUMPY";
constexpr std::uint64_t most_header_bytes = 1 << 20;

/// Reads the few Python literals that a header has.
class Literals {
 public:
  explicit Literals(std::string_view text) : rest_(text) {}

  bool take(std::string_view token) {
    skip_spaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }
  void expect(std::string_view token) {
    if (!take(token)) refuse(token);
  }

  /// Calls `read_item` for each item up to `close`. The last may be followed by a comma.
  void items(std::string_view open, std::string_view close, const auto& read_item) {
    expect(open);
    while (!take(close)) {
      read_item();
      if (!take(",")) return expect(close);
    }
  }

  std::string_view string() {
    const char quote = take("'") ? '\'' : take("\"") ? '"' : '\0';
    const std::size_t end = rest_.find(quote);
    if (quote == '\0' || end == std::string_view::npos) refuse("a string");
    return std::exchange(rest_, rest_.substr(end + 1)).substr(0, end);
  }

  bool truth() {
    if (take("True")) return true;
    expect("False");
    return false;
  }

  std::int64_t size() {
    skip_spaces();
    std::int64_t number = 0;
    const auto [end, error] = std::from_chars(rest_.begin(), rest_.end(), number);
    if (error != std::errc() || number < 0) refuse("a size from 0 to 2^63 - 1");
    rest_.remove_prefix(end - rest_.begin());
    take("L");  // Python 2 wrote this suffix after long integers.
    return number;
  }

 private:
  void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size())); }
  [[noreturn]] void refuse(std::string_view expected) const {
    fail("the header is damaged: expected {} before '{}'", expected, rest_.substr(0, 20));
  }

  std::string_view rest_;
};

void read_type(Literals& header, StoredArray& array) {
  if (header.take("[")) fail("the array is structured; save each of its fields by itself");
  const std::string_view name = header.string();
  array.is_big_endian = name.starts_with('>');
  const std::string_view code = name.substr(name.find_first_of("<>|=") == 0 ? 1 : 0);
  if (code.starts_with('O')) fail("the array holds pickled Python objects");
  array.type = StoredType::named(&StoredType::numpy, code == "?" ? "b1" : code);
  if (array.type == nullptr) fail("the array has the dtype '{}', which Kiln lacks", name.substr(0, 20));
}

Contents parse_header(Literals header) {
  Contents contents;
  std::vector<std::int64_t> sizes;
  std::set<std::string_view> keys;
  header.items("{", "}", [&] {
    const std::string_view key = header.string();
    if (!keys.insert(key).second) fail("the header has '{}' twice", key);
    header.expect(":");
    if (key == "descr") {
      read_type(header, contents.array);
    } else if (key == "fortran_order") {
      contents.is_fortran = header.truth();
    } else if (key == "shape") {
      header.items("(", ")", [&] { sizes.push_back(header.size()); });
    } else {
      fail("the header has the unknown key '{}'", key.substr(0, 20));
    }
  });
  if (keys.size() != 3) fail("the header lacks one of descr, fortran_order and shape");
  if (sizes.size() > max_rank) fail("expected a rank of at most {}, got {}", max_rank, sizes.size());
  if (contents.is_fortran) std::ranges::reverse(sizes);
  contents.array.shape = sizes;
  return contents;
}

}  // namespace

Contents parse(std::string_view file) {
  if (!file.starts_with(signature)) {
    refuse_other_format("an npy file", file);
    fail("not an npy file: it does not start with NumPy's signature");
  }
  const std::uint64_t version = read_number(file, signature.size(), 1);
  if (version < 1 || version > 3) fail("expected version 1, 2 or 3 of the format, got {}", version);
  const std::size_t length_bytes = version == 1 ? 2 : 4;
  const std::uint64_t length = read_number(file, signature.size() + 2, length_bytes);
  if (length > most_header_bytes)
    fail("the header of {} bytes is above the limit of {}", length, most_header_bytes);
  file.remove_prefix(signature.size() + 2 + length_bytes);
  if (length > file.size())
    fail("the file is truncated: its header takes {} bytes, got {}", length, file.size());

  Contents contents = parse_header(Literals(file.substr(0, length)));
  StoredArray& array = contents.array;
  array.data = file.substr(length);
  if (const std::uint64_t bytes = array.declared_bytes(); bytes != array.data.size()) {
    fail("{}: {} elements of {} take {} bytes, got {}",
         bytes > array.data.size() ? "the file is truncated" : "trailing data", array.shape.numel(),
         array.type->numpy, bytes, array.data.size());
  }
  return contents;
}

std::string header_for(const TensorSpec& spec) {
  const StoredType& type = StoredType::of(spec.dtype);
  if (type.numpy.empty()) fail("NumPy has no {}; convert the tensor to f32, or use safetensors", spec.dtype);
  std::string text = fmt::format(
      "{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}", type.bytes == 1 ? '|' : '<',
      type.numpy, fmt::join(spec.shape.begin(), spec.shape.end(), ", "), spec.shape.rank() == 1 ? "," : "");
  std::string header(signature);
  append_number(header, 1, 2);
  const std::size_t start = header.size() + 2;
  text.resize(round_up<std::size_t>(start + text.size() + 1, 64) - start - 1, ' ');
  append_number(header, text.size() + 1, 2);
  return header + text + '\n';
}

}  // namespace kiln::detail::npy
