#include "io/shards.hpp"

#include <algorithm>
#include <random>
#include <set>
#include <system_error>

#include "core/error_context.hpp"
#include "platform/atomic_file.hpp"
#include "platform/file_lock.hpp"

namespace kiln::detail {
namespace {

namespace fs = std::filesystem;

struct Shard {
  NamedTensors arrays;
  io::Metadata metadata;
  std::uint64_t bytes = 0;

  void add_array(const std::string& name, const AnyTensor& array) {
    arrays[name] = array;
    bytes += array.spec().bytes();
  }

  void write(const fs::path& path, const fs::path& like = {}) const {
    // The widest dtypes go first, so that every tensor is aligned.
    std::vector<std::pair<std::string, TensorSpec>> order;
    for (const std::size_t width : {8, 4, 2, 1}) {
      for (const auto& [name, array] : arrays) {
        if (size_of(array.dtype()) == width) order.emplace_back(name, array.spec());
      }
    }
    AtomicFile file(path, like);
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
    const AnyTensors parts = tensor.is_quantized() ? parts_of(tensor) : AnyTensors{tensor};
    const std::vector<std::string> names = names_of_parts(name, parts.size());
    for (std::size_t i = 0; i < parts.size(); ++i) {
      if (i > 0 && tensors.contains(names[i]))
        fail("the name '{}' is needed for the {} of '{}'", names[i], i == 1 ? "scales" : "zero points", name);
      own.add_array(names[i], parts[i]);
    }
    if (const Grouped* const grouped = Grouped::in(tensor)) {
      own.metadata[grouped_prefix + name] =
          GroupedEntry{tensor.spec(), grouped->form(), parts.size() > 2}.text();
    } else if (tensor.is_quantized()) {
      own.metadata[quantized_prefix + name] = StoredType::of(tensor.dtype()).safetensors;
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

/// The shards that only this index names, which are safe to delete. Another index may be a copy of this one,
/// and a file that is not named like a shard is a model of its own.
std::set<std::string> own_shards(const fs::path& folder, const fs::path& index) {
  std::set<std::string> files = files_of_index(index);
  std::erase_if(files, [](const std::string& file) { return file.find("-of-") == std::string::npos; });
  std::error_code ignored;
  for (const fs::directory_entry& other : fs::directory_iterator(folder, ignored)) {
    if (!is_index(other) || (other.is_symlink() && equivalent(other, index, ignored)) ||
        other.path().filename() == index.filename())
      continue;
    for (const std::string& file : files_of_index(other)) files.erase(file);
  }
  return files;
}

/// The file with the strictest read permissions among the index and its shards.
fs::path most_private(const fs::path& folder, const fs::path& index) {
  const auto readers = [](const fs::path& path) {
    std::error_code absent;
    const fs::perms rights = status(path, absent).permissions();
    return std::pair(rights & fs::perms::others_read, rights & fs::perms::group_read);
  };
  fs::path found = index;
  for (const std::string& file : files_of_index(index)) {
    if (readers(folder / file) <= readers(found)) found = folder / file;
  }
  return found;
}

/// The new shards get unused names, so that replacing the index switches the model atomically.
void write_shards(const fs::path& given, const std::vector<Shard>& shards) {
  std::error_code ignored;
  const fs::path folder = (fs::path(".") / given).parent_path();
  const fs::path index = fs::path(".") / follow_links(given);
  if (is_symlink(given, ignored) && !equivalent(folder, index.parent_path(), ignored))
    fail(
        "the index is a link into another folder, where its shards are not looked for; save to a new folder");
  const std::string name = index.filename();
  const std::string stem = name.substr(0, std::min(name.rfind(".safetensors"), name.rfind(".index.json")));
  const auto file_name = [&](std::size_t number, std::string_view tag) {
    return fmt::format("{}{}-{:05}-of-{:05}.safetensors", stem, tag, number + 1, shards.size());
  };
  // Without the lock, concurrent saves would pick the same names and remove each other's shards.
  const FileLock lock(folder / fmt::format(".{}.lock", stem), FileLock::IfHeld::wait);
  std::string tag;
  for (std::size_t i = 0; i < shards.size(); ++i) {
    if (exists(symlink_status(folder / file_name(i, ""), ignored)))
      tag = fmt::format(".{:08x}", std::random_device()());
  }
  const auto remove_all = [&](const std::set<std::string>& files) {
    for (const std::string& file : files) remove(folder / file, ignored);
  };

  std::set<std::string> previous = own_shards(folder, index);
  for (const std::string& file : previous)
    in_context(fmt::format("shard '{}'", file), [&] { require_replaceable(folder / file); });
  const fs::path like = most_private(folder, index);
  std::set<std::string> written;
  try {
    AtomicFile file(index);
    safetensors::Strings homes;
    std::uint64_t total = 0;
    for (std::size_t i = 0; i < shards.size(); ++i) {
      const std::string& own = *written.insert(file_name(i, tag)).first;
      shards[i].write(folder / own, like);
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
