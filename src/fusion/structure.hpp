#pragma once

#include <cstdint>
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

/// The result lies in `scratch`, which only grows, so that a repeated queue allocates nothing.
std::span<const std::uint64_t> encode(const Work& work, Structure& scratch);

/// A structure with only the scale of the tensors' sizes, and the sizes that the wanted ops read and write.
Structure outline_of(const Work& work);
Structure sizes_of(const Work& work, const std::vector<bool>& is_wanted);

/// The built-in optimizations save this encoding, so changing it requires a new `Provider::version`.
Structure encode(const Group& group);

/// `call` with zeros for the numbers that are not structure.
ops::Call without_numbers(ops::Call call);

/// The ops' names, separated by spaces.
std::string names_of(const Group& group);

}  // namespace kiln::detail::fusion
