#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// The zip archives behind npz and PyTorch files, through libzip. Members are stored or deflated, with or
// without Zip64.
namespace kiln::detail::zip {

/// Returns a member's next so many bytes.
using Reader = std::function<std::string(std::size_t)>;

struct Member {
  std::string name;
  /// It is a function so that only one member at a time is in memory.
  std::function<std::string()> content;
  /// A member that was parsed can also be read in pieces.
  std::uint64_t size = 0;
  std::function<Reader()> open = {};
};

/// The members read from `file`, which must outlive them. Each checks its size and its CRC when it is read.
std::vector<Member> parse(std::string_view file);

/// Takes bytes of the archive and their position in it.
using Sink = std::function<void(std::uint64_t, std::string_view)>;

void write(std::span<const Member> members, bool deflates, const Sink& sink);

}  // namespace kiln::detail::zip
