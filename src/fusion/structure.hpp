#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "fusion/work.hpp"

// The structure of ops is all that a plan may depend on: kinds, shapes, dtypes, which tensor goes where, and
// which results are needed. It leaves out the numbers that reach kernels as arguments.
namespace kiln::detail::fusion {

/// An encoding of a structure. Two encodings are equal exactly if the structures are.
using Structure = std::vector<std::uint64_t>;

std::size_t hash_of(const Structure& structure);

/// An encoding in about a quarter of the memory, as the key of a cache.
class PackedStructure {
 public:
  explicit PackedStructure(std::span<const std::uint64_t> words);

  std::size_t hash() const { return std::hash<std::string>{}(bytes_); }
  std::size_t bytes() const { return bytes_.size(); }
  bool operator==(const PackedStructure&) const = default;

 private:
  /// The words in LEB128.
  std::string bytes_;
};

/// Room for the longest encoding. It is not initialized, since a usual one touches a fraction of its pages.
class EncodingSpace {
 public:
  std::uint64_t* reserve(std::size_t words);

 private:
  std::unique_ptr<std::uint64_t[]> words_;
  std::size_t capacity_ = 0;
};

/// The result lies in `space`, which only grows, so that a repeated queue allocates nothing.
std::span<const std::uint64_t> encode(const Work& work, EncodingSpace& space);

/// A structure with only the scale of the tensors' sizes, and the sizes that the wanted ops read and write.
PackedStructure outline_of(const Work& work);
Structure sizes_of(const Work& work, const std::vector<bool>& is_wanted);

/// The built-in optimizations save this encoding, so changing it requires a new `Provider::version`.
Structure encode(const Group& group);

/// `call` with zeros for the numbers that are not structure.
ops::Call without_numbers(ops::Call call);

/// The ops' names, separated by spaces.
std::string names_of(const Group& group);

}  // namespace kiln::detail::fusion
