#pragma once

#include <cstddef>
#include <functional>
#include <string_view>

#include "io/stored_array.hpp"
#include "kiln/ops/any_tensor.hpp"
#include "platform/mapped_file.hpp"

// From stored arrays to tensors. A large array goes in pieces, so that it is never in memory twice.
namespace kiln::detail {

AnyTensor upload(Executor& executor, const StoredArray& array);

/// `read` returns the array's next so many bytes, which need to last only until its next call.
AnyTensor upload(Executor& executor, StoredArray array,
                 const std::function<std::string_view(std::size_t)>& read);

/// For an array that lies in `file`, whose pages are let go along the way.
AnyTensor upload(Executor& executor, const StoredArray& array, const MappedFile& file);

}  // namespace kiln::detail
