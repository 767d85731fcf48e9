#include "data/guess_format.hpp"

#include <algorithm>
#include <utility>

#include "core/fail.hpp"

namespace kiln::detail {

std::string_view guess_format(std::string_view start) {
  constexpr std::string_view pickle = "a Python pickle, as torch.save writes; io::load_pytorch reads that";
  constexpr std::pair<std::string_view, std::string_view> signatures[] = {
      {"version https://git-lfs", "a Git LFS pointer"},
      {"<?xml", "an XML document"},
      {"<", "an HTML page"},
      {"{", "JSON"},
      {"PK\x03\x04", "a zip archive"},
      {"\x1f\x8b", "gzip data"},
      {"BZh", "bzip2 data"},
      {"\3757zXZ", "xz data"},
      {"\x93NUMPY", "a NumPy array"},
      {"GGUF", "a GGUF model"},
      {"\x89HDF", "an HDF5 file"},
      {"\x80\x02", pickle},
      {"\x80\x03", pickle},
      {"\x80\x04", pickle},
      {"\x80\x05", pickle},
  };
  start = start.substr(0, 512);
  if (start.starts_with("PK") && start.find("data.pkl") != std::string_view::npos) return pickle;
  start.remove_prefix(std::min(start.find_first_not_of(" \t\r\n"), start.size()));
  for (const auto& [signature, format] : signatures) {
    if (start.starts_with(signature)) return format;
  }
  return {};
}

void refuse_other_format(std::string_view expected, std::string_view start) {
  if (start.empty()) fail("the file is empty");
  if (const std::string_view format = guess_format(start); !format.empty())
    fail("not {}: it looks like {}", expected, format);
}

}  // namespace kiln::detail
