#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kiln/nn/module.hpp"
#include "kiln/tensor/creation.hpp"

namespace kiln {
namespace io {

using Metadata = std::map<std::string, std::string>;

/// A tensor's new name, or nothing to leave it out.
using Rename = std::function<std::optional<std::string>(const std::string& name)>;

struct SafetensorsOptions {
  /// "format" is "pt" unless it is given, since some of PyTorch's loaders insist on that.
  Metadata metadata = {};
  /// The shard size, for a path that ends in ".index.json". A larger tensor has a shard to itself.
  std::uint64_t max_shard_bytes = 5'000'000'000;
};

template <class B = Default>
struct LoadOptions {
  /// Applied to each name in the file. If empty, all keep their names.
  Rename rename = {};
  std::optional<typename B::Device> device = {};
};

}  // namespace io

namespace detail {

class Shards;

void save_safetensors(const std::filesystem::path& path, const NamedTensors& tensors,
                      const io::SafetensorsOptions& options);
NamedTensors load_safetensors(const std::filesystem::path& path, const io::Rename& rename,
                              Executor& executor);
AnyTensor load_tensor(const Shards& shards, const std::string& name, Executor& executor);

}  // namespace detail

namespace io {

/// Writes one file, or if the path ends in ".index.json", shards beside that index.
template <class B = Default>
void save_safetensors(const std::filesystem::path& path, const StateDict<B>& tensors,
                      const SafetensorsOptions& options = {}) {
  detail::save_safetensors(path, detail::erase_all(tensors), options);
}

/// Reads a file, an index of shards, or a folder with "model.safetensors" or "model.safetensors.index.json".
template <class B = Default>
StateDict<B> load_safetensors(const std::filesystem::path& path, const LoadOptions<B>& options = {}) {
  return detail::typed_all<B>(
      detail::load_safetensors(path, options.rename, detail::executor_at<B>(options.device)));
}

/// Memory-maps and checks any path that `load_safetensors` accepts, to read one tensor at a time. A tensor is
/// a copy, and outlives this object. The file may be replaced while it is open, but not written in place.
class SafetensorsFile {
 public:
  explicit SafetensorsFile(const std::filesystem::path& path);

  /// The names of the tensors, in alphabetical order.
  std::vector<std::string> names() const;
  /// The merged metadata of all shards.
  Metadata metadata() const;

  /// The dtype defaults to the file's.
  template <class B = Default>
  Tensor<B> load(const std::string& name, const TensorOptions<B>& options = {}) const {
    const Tensor<B> tensor =
        detail::typed<B>(detail::load_tensor(*shards_, name, detail::executor_at<B>(options.device)));
    return options.dtype ? tensor.to(*options.dtype) : tensor;
  }

 private:
  std::shared_ptr<const detail::Shards> shards_;
};

}  // namespace io
}  // namespace kiln
