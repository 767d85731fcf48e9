#include "core/fail.hpp"
#include "io/shards.hpp"
#include "kiln/io/safetensors.hpp"

namespace kiln {

detail::AnyTensor detail::load_tensor(const Shards& shards, const std::string& name, Executor& executor) {
  return shards.upload(name, executor);
}

detail::NamedTensors detail::load_safetensors(const std::filesystem::path& path, const io::Rename& rename,
                                              Executor& executor) {
  const Shards shards("load_safetensors", path);
  std::map<std::string, std::string> sources;
  for (const std::string& name : shards.names()) {
    const std::optional<std::string> target = rename ? rename(name) : name;
    if (target && !sources.emplace(*target, name).second)
      fail("{}: both '{}' and '{}' are renamed to '{}'", shards.subject(), sources[*target], name, *target);
  }
  NamedTensors tensors;
  for (const auto& [target, name] : sources) tensors[target] = load_tensor(shards, name, executor);
  return tensors;
}

namespace io {

SafetensorsFile::SafetensorsFile(const std::filesystem::path& path)
    : shards_(std::make_shared<detail::Shards>("SafetensorsFile", path)) {}

std::vector<std::string> SafetensorsFile::names() const { return shards_->names(); }

Metadata SafetensorsFile::metadata() const { return shards_->metadata(); }

}  // namespace io
}  // namespace kiln
