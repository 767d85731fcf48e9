#include "io/shards.hpp"

#include <algorithm>
#include <system_error>

#include "core/error_context.hpp"
#include "core/shape_math.hpp"
#include "quantization/int8.hpp"

namespace kiln::detail {

namespace fs = std::filesystem;

fs::path model_file(std::string_view op, const fs::path& path, const std::string& usual) {
  std::error_code ignored;
  if (!is_directory(path, ignored)) return path;
  const fs::path whole = path / usual;
  const fs::path index = path / (usual + ".index.json");
  const bool is_whole = exists(whole, ignored);
  if (is_whole != exists(index, ignored)) return is_whole ? whole : index;
  if (is_whole)
    fail("{0}: the folder has both {1} and {1}.index.json; name the one to read", about_file(op, path),
         usual);
  fail("{0}: the folder has neither {1} nor {1}.index.json", about_file(op, path), usual);
}

std::map<std::string, std::set<std::string>> names_by_shard(const fs::path& index) {
  std::map<std::string, std::set<std::string>> names;
  for (const auto& [name, file] : safetensors::parse_index(MappedFile(index).bytes()))
    names[file].insert(name);
  return names;
}

std::vector<std::string> names_of_parts(const std::string& name, std::size_t count) {
  std::vector<std::string> names{name, name + scales_suffix, name + zero_points_suffix};
  names.resize(count);
  return names;
}

bool is_index(const fs::path& path) { return path.native().ends_with(".index.json"); }

Shards::Shards(std::string_view op, const fs::path& path) {
  const fs::path file = model_file(op, path, "model.safetensors");
  subject_ = about_file(op, file);
  in_context(subject_, [&] {
    if (is_index(file)) {
      open_shards(file);
    } else {
      contents_ = open(file);
    }
    find_quantized();
    find_grouped();
  });
}

safetensors::Contents Shards::open(const fs::path& path) {
  return safetensors::parse(files_.emplace_back(path).bytes());
}

void Shards::open_shards(const fs::path& index) {
  for (const auto& listed : names_by_shard(index)) {
    in_context(fmt::format("shard '{}'", listed.first), [&] {
      safetensors::Contents shard = open(index.parent_path() / listed.first);
      contents_.metadata.merge(shard.metadata);
      for (const std::string& name : listed.second) {
        if (!contents_.entries.insert(shard.entries.extract(name)).inserted)
          fail("it lacks the tensor '{}'", name);
      }
    });
  }
}

void Shards::find_quantized() {
  for (const auto& [key, type_name] : contents_.metadata) {
    if (!key.starts_with(quantized_prefix)) continue;
    const std::string name = key.substr(std::string_view(quantized_prefix).size());
    const TensorSpec values = array(name).spec();
    const TensorSpec scales = array(name + scales_suffix).spec();
    const StoredType* const type = StoredType::named(&StoredType::safetensors, type_name);
    if (type == nullptr || !is_floating(type->dtype) || values.dtype != DType::i8 ||
        scales.dtype != DType::f32 || scales.shape.rank() != values.shape.rank() ||
        !broadcasts_to(scales.shape, values.shape)) {
      fail("'{}' cannot be a quantized {} tensor: its values are {} {} and its scales {} {}", name, type_name,
           values.dtype, values.shape, scales.dtype, scales.shape);
    }
    quantized_[name] = type->dtype;
    parts_.insert(name + scales_suffix);
  }
  for (const auto& [name, dtype] : quantized_) contents_.metadata.erase(quantized_prefix + name);
}

void Shards::find_grouped() {
  for (const auto& entry : contents_.metadata) {
    if (!entry.first.starts_with(grouped_prefix)) continue;
    const std::string name = entry.first.substr(std::string_view(grouped_prefix).size());
    in_context(fmt::format("the quantized tensor '{}'", name), [&] {
      const GroupedEntry& described = grouped_[name] = GroupedEntry::parse(entry.second);
      std::vector<TensorSpec> specs;
      for (const std::string& part : names_of_parts(name, described.parts())) {
        specs.push_back(array(part).spec());
        if (part != name) parts_.insert(part);
      }
      Grouped::check(described.spec, described.form, specs);
    });
  }
  for (const auto& [name, described] : grouped_) contents_.metadata.erase(grouped_prefix + name);
}

std::vector<std::string> Shards::names() const {
  std::vector<std::string> names;
  for (const auto& [name, entry] : contents_.entries) {
    if (!parts_.contains(name)) names.push_back(name);
  }
  return names;
}

const StoredArray& Shards::array(const std::string& name) const {
  const auto found = contents_.entries.find(name);
  if (found == contents_.entries.end()) fail("there is no tensor '{}'", name);
  if (found->second.array.type == nullptr)
    fail("the tensor '{}' has the dtype {}, which Kiln lacks", name, found->second.type_name);
  return found->second.array;
}

AnyTensor Shards::tensor(const std::string& name,
                         const std::function<AnyTensor(const StoredArray&)>& make) const {
  AnyTensor made = in_context(subject_, [&] {
    if (const auto grouped = grouped_.find(name); grouped != grouped_.end()) {
      AnyTensors parts;
      for (const std::string& part : names_of_parts(name, grouped->second.parts()))
        parts.push_back(make(array(part)));
      return Grouped::make(grouped->second.spec, grouped->second.form, std::move(parts));
    }
    const auto quantized = quantized_.find(name);
    if (quantized == quantized_.end()) return make(array(name));
    return Int8::make(make(array(name)), make(array(name + scales_suffix)), quantized->second);
  });
  for (const MappedFile& file : files_) file.release_pages();
  return made;
}

AnyTensor Shards::upload(const std::string& name, Executor& executor) const {
  return tensor(name, [&](const StoredArray& array) {
    const auto holds = [&](const MappedFile& file) {
      return !std::less()(array.data.data(), file.bytes().begin()) &&
             std::less()(array.data.data(), file.bytes().end());
    };
    const auto file = std::ranges::find_if(files_, holds);
    return file != files_.end() ? detail::upload(executor, array, *file) : detail::upload(executor, array);
  });
}

}  // namespace kiln::detail
