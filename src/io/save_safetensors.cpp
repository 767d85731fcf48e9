#include "io/save_safetensors.hpp"

#include <algorithm>
#include <random>
#include <set>
#include <system_error>

#include "core/error_context.hpp"
#include "io/atomic_file.hpp"
#include "io/shards.hpp"
#include "ops/quantized.hpp"

namespace kiln::detail {
namespace {

namespace fs = std::filesystem;

/// What goes into one file.
struct Shard {
  NamedTensors arrays;
  io::Metadata metadata;
  std::uint64_t bytes = 0;

  void add_array(const std::string& name, const AnyTensor& array) {
    arrays[name] = array;
    bytes += array.spec().bytes();
  }

  void write(const fs::path& path) const {
    // The widest first, so that all are aligned.
    std::vector<std::pair<std::string, TensorSpec>> order;
    for (const std::size_t width : {8, 4, 2, 1}) {
      for (const auto& [name, array] : arrays) {
        if (size_of(array.dtype()) == width) order.emplace_back(name, array.spec());
      }
    }
    AtomicFile file(path);
    file.write(safetensors::header_for(order, metadata));
    for (const auto& [name, spec] : order) file.write(as_text(download(arrays.at(name)).bytes));
    file.commit();
  }
};

std::vector<Shard> divide(const NamedTensors& tensors, io::Metadata metadata, std::uint64_t most_bytes) {
  metadata.emplace("format", "pt");
  std::vector<Shard> shards{{{}, metadata}};
  for (const auto& [name, tensor] : tensors) {
    if (!tensor.defined()) fail("the tensor '{}' is undefined", name);
    Shard own;
    if (tensor.is_quantized()) {
      if (tensors.contains(name + scales_suffix))
        fail("the name '{0}{1}' is needed for the scales of '{0}'", name, scales_suffix);
      own.add_array(name, Quantized::of(tensor).values);
      own.add_array(name + scales_suffix, Quantized::of(tensor).scales);
      own.metadata[quantized_prefix + name] = StoredType::of(tensor.dtype()).safetensors;
    } else {
      own.add_array(name, tensor);
    }
    if (shards.back().bytes > 0 && shards.back().bytes + own.bytes > most_bytes)
      shards.push_back({{}, metadata});
    shards.back().metadata.merge(own.metadata);
    for (const auto& [part, array] : own.arrays) shards.back().add_array(part, array);
  }
  return shards;
}

std::set<std::string> files_of_index(const fs::path& index) {
  std::set<std::string> files;
  try {
    for (const auto& [name, file] : safetensors::parse_index(MappedFile(index).bytes())) {
      if (file.ends_with(".safetensors")) files.insert(file);
    }
  } catch (const Error&) {
    return {};
  }
  return files;
}

/// The new shards get names that no file has, so that replacing the index is the one step that changes the
/// model.
void write_shards(const fs::path& index, const std::vector<Shard>& shards) {
  const fs::path folder = index.parent_path();
  const std::string name = index.filename();
  const std::string stem = name.substr(0, std::min(name.rfind(".safetensors"), name.rfind(".index.json")));
  const auto file_name = [&](std::size_t number, std::string_view tag) {
    return fmt::format("{}{}-{:05}-of-{:05}.safetensors", stem, tag, number + 1, shards.size());
  };
  std::error_code ignored;
  std::string tag;
  for (std::size_t i = 0; i < shards.size(); ++i) {
    if (exists(folder / file_name(i, ""), ignored)) tag = fmt::format(".{:08x}", std::random_device()());
  }
  const auto remove_all = [&](const std::set<std::string>& files) {
    for (const std::string& file : files) remove(folder / file, ignored);
  };

  std::set<std::string> previous = files_of_index(index);
  std::set<std::string> written;
  try {
    AtomicFile file(index);
    safetensors::Strings homes;
    std::uint64_t total = 0;
    for (std::size_t i = 0; i < shards.size(); ++i) {
      const std::string& own = *written.insert(file_name(i, tag)).first;
      shards[i].write(folder / own);
      previous.erase(own);
      for (const auto& [array, value] : shards[i].arrays) homes[array] = own;
      total += shards[i].bytes;
    }
    file.write(safetensors::index_for(homes, total));
    file.commit();
  } catch (...) {
    remove_all(written);
    throw;
  }
  remove_all(previous);
}

}  // namespace

void write_safetensors(const fs::path& path, const NamedTensors& tensors,
                       const io::SafetensorsOptions& options) {
  if (is_index(path)) return write_shards(path, divide(tensors, options.metadata, options.max_shard_bytes));
  divide(tensors, options.metadata, ~std::uint64_t{0})[0].write(path);
}

void save_safetensors(const fs::path& path, const NamedTensors& tensors,
                      const io::SafetensorsOptions& options) {
  in_context(about_file("save_safetensors", path), [&] { write_safetensors(path, tensors, options); });
}

}  // namespace kiln::detail
