#pragma once

#include <filesystem>

#include "kiln/io/safetensors.hpp"

namespace kiln {
namespace detail {

NamedTensors load_pytorch(const std::filesystem::path& path, const io::Rename& rename, Executor& executor);

}  // namespace detail

namespace io {

/// Reads a state dict or a checkpoint that `torch.save` wrote: a file, an index of shards, or a folder with
/// "pytorch_model.bin" or "pytorch_model.bin.index.json". Nothing in the file is executed.
///
/// The keys of nested dicts and the positions in lists are joined by dots, as in "model.fc.weight". A number
/// becomes a tensor without axes. Strings and `None` are left out.
template <class B = Default>
StateDict<B> load_pytorch(const std::filesystem::path& path, const LoadOptions<B>& options = {}) {
  return detail::typed_all<B>(
      detail::load_pytorch(path, options.rename, detail::executor_at<B>(options.device)));
}

}  // namespace io
}  // namespace kiln
