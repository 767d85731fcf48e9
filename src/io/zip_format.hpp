#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

// As much of the zip format as npz files use: one disk, stored or deflated members, with or without Zip64.
namespace kiln::detail::zip {

struct Member {
  std::string_view name;
  /// As it is in the archive.
  std::string_view data;
  bool is_deflated;
  std::uint64_t size;
  std::uint32_t crc;

  /// The checked content: `data` itself, or what lies in `buffer`.
  std::string_view content(std::string& buffer) const;
};

/// The result points into `file`.
std::vector<Member> parse(std::string_view file);

/// Writes an archive from start to end.
class Writer {
 public:
  explicit Writer(std::function<void(std::string_view)> sink) : sink_(std::move(sink)) {}

  void add(std::string_view name, std::string_view content, bool deflates);
  void finish();

 private:
  std::function<void(std::string_view)> sink_;
  std::uint64_t position_ = 0;
  std::uint64_t count_ = 0;
  std::string directory_;
};

}  // namespace kiln::detail::zip
