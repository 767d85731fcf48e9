// The field offsets are those of PKWARE's APPNOTE, sections 4.3 and 4.5.3.
#include "io/zip_format.hpp"

#include <algorithm>
#include <memory>

#include "core/fail.hpp"
#include "data/guess_format.hpp"
#include "data/input_file.hpp"
#include "io/stored_array.hpp"

namespace kiln::detail::zip {
namespace {

constexpr std::string_view local_mark = "PK\3\4";
constexpr std::string_view entry_mark = "PK\1\2";
constexpr std::string_view end_mark = "PK\5\6";
constexpr std::string_view wide_end_mark = "PK\6\6";
constexpr std::string_view locator_mark = "PK\6\7";
/// In a field of 32 bits: the number is in the Zip64 record.
constexpr std::uint64_t elsewhere = 0xFFFFFFFF;
constexpr std::uint64_t deflate_method = 8;
/// zlib counts in 32 bits.
constexpr std::size_t most_at_once = 1 << 30;

std::uint32_t crc_of(std::string_view bytes) {
  return static_cast<std::uint32_t>(crc32_z(0, reinterpret_cast<const Bytef*>(bytes.begin()), bytes.size()));
}

/// Passes `input` through `step`, which is zlib's `inflate` or `deflate`, until that ends or gives more than
/// `most` bytes. The output grows as it arrives, so that a false size cannot claim much memory.
void pump(z_stream& stream, int (*step)(z_streamp, int), std::string_view input, std::string& output,
          std::uint64_t most) {
  for (int status = Z_OK; status != Z_STREAM_END && stream.total_out <= most;) {
    const std::size_t done = stream.total_out;
    if (done == output.size()) output.resize(std::min(std::max<std::uint64_t>(2 * done, 1 << 16), most + 1));
    const std::size_t left = input.size() - stream.total_in;
    stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(input.end() - left));
    stream.avail_in = static_cast<uInt>(std::min(left, most_at_once));
    stream.next_out = reinterpret_cast<Bytef*>(&output[done]);
    stream.avail_out = static_cast<uInt>(std::min(output.size() - done, most_at_once));
    status = step(&stream, step == deflate && left <= most_at_once ? Z_FINISH : Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END)
      fail("the compressed data is damaged: {}", stream.msg != nullptr ? stream.msg : "it ends too soon");
  }
  output.resize(stream.total_out);
}

/// The file from `position` on, which must be the start of a record.
std::string_view record_at(std::string_view file, std::uint64_t position, std::string_view mark) {
  if (position > file.size() || !file.substr(position).starts_with(mark))
    fail("the archive is damaged: there is no record at byte {}", position);
  return file.substr(position);
}

std::string_view part_of(std::string_view record, std::uint64_t start, std::uint64_t size) {
  if (start > record.size() || size > record.size() - start)
    fail("the archive is truncated, or a size is out of range");
  return record.substr(start, size);
}

std::string_view wide_numbers_in(std::string_view extra) {
  while (extra.size() >= 4) {
    const std::string_view field = part_of(extra, 4, read_number(extra, 2, 2));
    if (read_number(extra, 0, 2) == 1) return field;
    extra.remove_prefix(4 + field.size());
  }
  return {};
}

/// Reads the directory's entry at `position`, and moves that past it.
Member parse_entry(std::string_view file, std::uint64_t& position) {
  const std::string_view entry = record_at(file, position, entry_mark);
  const std::string_view name = part_of(entry, 46, read_number(entry, 28, 2));
  const std::string_view extra = part_of(entry, 46 + name.size(), read_number(entry, 30, 2));
  position += 46 + name.size() + extra.size() + read_number(entry, 32, 2);

  const std::string_view wide = wide_numbers_in(extra);
  std::uint64_t used = 0;
  const auto number = [&](std::uint64_t offset) {
    const std::uint64_t narrow = read_number(entry, offset, 4);
    return narrow == elsewhere ? read_number(wide, 8 * used++, 8) : narrow;
  };
  const std::uint64_t size = number(24);
  const std::uint64_t stored_size = number(20);
  const std::string_view local = record_at(file, number(42), local_mark);
  const std::string_view data =
      part_of(local, 30 + read_number(local, 26, 2) + read_number(local, 28, 2), stored_size);

  const std::uint64_t method = read_number(entry, 10, 2);
  if ((read_number(entry, 8, 2) & 1U) != 0) fail("'{}' is encrypted", name);
  if (method != 0 && method != deflate_method)
    fail("'{}' is compressed by method {}, and not by deflate", name, method);
  if (method == 0 ? size != stored_size : size / best_compression > stored_size)
    fail("'{}' declares {} bytes, which its {} cannot hold", name, size, stored_size);
  return {name, data, method == deflate_method, size, static_cast<std::uint32_t>(read_number(entry, 16, 4))};
}

void append_all(std::string& bytes, std::initializer_list<std::pair<std::uint64_t, std::size_t>> fields) {
  for (const auto& [number, count] : fields) append_number(bytes, number, count);
}

}  // namespace

std::string_view Member::content(std::string& buffer) const {
  if (is_deflated) {
    z_stream stream{};
    if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) fail("cannot start zlib");
    const std::unique_ptr<z_stream, int (*)(z_streamp)> owner(&stream, inflateEnd);
    buffer.clear();
    pump(stream, inflate, data, buffer, size);
  }
  const std::string_view bytes = is_deflated ? buffer : data;
  if (bytes.size() != size || crc_of(bytes) != crc) fail("the data is damaged: its size or its CRC is wrong");
  return bytes;
}

std::vector<Member> parse(std::string_view file) {
  if (guess_format(file) != "a zip archive") refuse_other_format("an npz file", file);
  // A comment of up to 65,535 bytes may follow the last record.
  const std::size_t tail = file.size() - std::min<std::size_t>(file.size(), 22 + 0xFFFF);
  const std::size_t found = file.substr(tail).rfind(end_mark);
  if (found == std::string_view::npos)
    fail("not a zip archive, or it is truncated: its directory is missing");
  const std::size_t end = tail + found;
  std::uint64_t count = read_number(file, end + 10, 2);
  std::uint64_t position = read_number(file, end + 16, 4);
  if (end >= 20 && file.substr(end - 20).starts_with(locator_mark)) {
    const std::string_view wide_end = record_at(file, read_number(file, end - 12, 8), wide_end_mark);
    count = read_number(wide_end, 32, 8);
    position = read_number(wide_end, 48, 8);
  }

  std::vector<Member> members;
  for (std::uint64_t total = 0; members.size() < count;) {
    total += members.emplace_back(parse_entry(file, position)).data.size();
    if (total > file.size()) fail("the archive is damaged: its members overlap");
  }
  return members;
}

// Every record is written in its Zip64 form, so that there is one way for all sizes.
void Writer::add(std::string_view name, std::string_view content, bool deflates) {
  if (name.size() > 0xFFFF) fail("a name of {} bytes is too long for a zip archive", name.size());
  std::string buffer;
  if (deflates) {
    z_stream stream{};
    if (deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, -MAX_WBITS, 8, Z_DEFAULT_STRATEGY) != Z_OK)
      fail("cannot start zlib");
    const std::unique_ptr<z_stream, int (*)(z_streamp)> owner(&stream, deflateEnd);
    pump(stream, deflate, content, buffer, deflateBound(&stream, content.size()));
  }
  const std::string_view data = deflates ? buffer : content;

  // The version that it needs, UTF-8 names, the method, the first day of 1980, and the sizes.
  std::string common;
  append_all(common, {{45, 2},
                      {0x800, 2},
                      {deflates ? deflate_method : 0, 2},
                      {0, 2},
                      {0x21, 2},
                      {crc_of(content), 4},
                      {elsewhere, 4},
                      {elsewhere, 4},
                      {name.size(), 2}});
  std::string local = std::string(local_mark) + common;
  append_number(local, 20, 2);
  append_all(local.append(name), {{1, 2}, {16, 2}, {content.size(), 8}, {data.size(), 8}});

  append_number(directory_.append(entry_mark), 45, 2);
  append_all(directory_.append(common), {{28, 2}, {0, 2}, {0, 8}, {elsewhere, 4}});
  append_all(directory_.append(name),
             {{1, 2}, {24, 2}, {content.size(), 8}, {data.size(), 8}, {position_, 8}});
  sink_(local);
  sink_(data);
  position_ += local.size() + data.size();
  ++count_;
}

void Writer::finish() {
  const std::uint64_t size = directory_.size();
  // NumPy knows an empty archive only by the plain record.
  if (count_ > 0) {
    append_all(directory_.append(wide_end_mark),
               {{44, 8}, {45, 2}, {45, 2}, {0, 8}, {count_, 8}, {count_, 8}, {size, 8}, {position_, 8}});
    append_all(directory_.append(locator_mark), {{0, 4}, {position_ + size, 8}, {1, 4}});
  }
  const std::uint64_t count = std::min<std::uint64_t>(count_, 0xFFFF);
  append_all(directory_.append(end_mark), {{0, 4},
                                           {count, 2},
                                           {count, 2},
                                           {std::min(size, elsewhere), 4},
                                           {std::min(position_, elsewhere), 4},
                                           {0, 2}});
  sink_(directory_);
}

}  // namespace kiln::detail::zip
