#pragma once

#include <zlib.h>

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/fail.hpp"

namespace kiln::detail {

/// Deflate's best case is a match of 258 bytes in two bits.
inline constexpr std::uint64_t best_compression = 1032;

/// Reads a file from start to end, and decompresses it if it starts like gzip. Unlike zlib's `gzread`, it
/// refuses whatever follows the last gzip member.
class InputFile {
 public:
  /// `op` names the caller in errors.
  InputFile(std::string_view op, const std::filesystem::path& path);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  /// Fills `target`, unless the content ends first, and returns the number of bytes read. The last gzip
  /// checksum is verified by the read that reaches the end.
  std::size_t read(std::span<std::byte> target);

  std::string read_rest();

  /// The size on disk; a pipe has none.
  std::optional<std::uint64_t> stored_size() const { return stored_size_; }

  /// Whether the file is too small for `bytes` of content, however well it is compressed.
  bool is_too_small_for(std::uint64_t bytes) const;

  /// Throws an `Error` that names the caller and the file.
  template <class... Arguments>
  [[noreturn]] void refuse(fmt::format_string<const Arguments&...> format,
                           const Arguments&... arguments) const {
    fail("{}: {}", subject_, fmt::format(format, arguments...));
  }

 private:
  struct Closer {
    void operator()(std::FILE* file) const { std::fclose(file); }
  };

  bool has_input();
  std::size_t copy_some(std::span<std::byte> target);
  std::size_t inflate_some(std::span<std::byte> target);

  std::string subject_;
  std::unique_ptr<std::FILE, Closer> file_;
  std::optional<std::uint64_t> stored_size_;
  std::vector<std::byte> buffer_;
  std::span<std::byte> unread_;
  z_stream stream_{};
  bool is_gzip_ = false;
  bool inside_member_ = false;
};

}  // namespace kiln::detail
