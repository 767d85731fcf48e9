#pragma once

#include <filesystem>
#include <functional>
#include <list>
#include <set>
#include <string>
#include <string_view>

#include "io/grouped_entry.hpp"
#include "io/safetensors_format.hpp"
#include "io/upload.hpp"
#include "kiln/io/numpy.hpp"
#include "kiln/io/safetensors.hpp"
#include "kiln/ops/any_tensor.hpp"
#include "platform/mapped_file.hpp"

namespace kiln::detail {

/// A quantized tensor is stored as its integers under `name`, its scales under `name + scales_suffix`, and
/// its dequantized dtype in the metadata under `quantized_prefix + name`.
inline constexpr const char* scales_suffix = "_scale";
inline constexpr const char* quantized_prefix = "kiln.quantized.";
/// One with groups has its words there, any zero points under `name + zero_points_suffix`, and under
/// `grouped_prefix + name` the text of its `GroupedEntry`.
inline constexpr const char* zero_points_suffix = "_zero_point";
inline constexpr const char* grouped_prefix = "kiln.grouped.";

/// The names under which a tensor's `count` parts are stored. A plain tensor has one.
std::vector<std::string> names_of_parts(const std::string& name, std::size_t count);

bool is_index(const std::filesystem::path& path);

/// `path`, or for a folder its file with the `usual` name or the index of that file's shards.
std::filesystem::path model_file(std::string_view op, const std::filesystem::path& path,
                                 const std::string& usual);

/// The names of the tensors in each of the files that an index lists.
std::map<std::string, std::set<std::string>> names_by_shard(const std::filesystem::path& index);

/// The safetensors file or shards of one model, open for reading.
class Shards {
 public:
  /// `op` names the caller in errors.
  Shards(std::string_view op, const std::filesystem::path& path);

  /// The prefix of error messages, which names the caller and the file.
  const std::string& subject() const { return subject_; }
  const safetensors::Strings& metadata() const { return contents_.metadata; }
  /// The names of the tensors, without the further parts of quantized tensors.
  std::vector<std::string> names() const;

  /// Builds the tensor by calling `make` on its array, or on each of its parts if it is quantized.
  AnyTensor tensor(const std::string& name, const std::function<AnyTensor(const StoredArray&)>& make) const;
  AnyTensor upload(const std::string& name, Executor& executor) const;

 private:
  safetensors::Contents open(const std::filesystem::path& path);
  void open_shards(const std::filesystem::path& index);
  void find_quantized();
  void find_grouped();
  const StoredArray& array(const std::string& name) const;

  std::string subject_;
  std::list<MappedFile> files_;
  safetensors::Contents contents_;
  std::map<std::string, DType> quantized_;
  std::map<std::string, GroupedEntry> grouped_;
  /// The names of the arrays that are scales or zero points.
  std::set<std::string> parts_;
};

/// Like `save_safetensors`, but errors name neither the function nor the path.
void write_safetensors(const std::filesystem::path& path, const NamedTensors& tensors,
                       const io::SafetensorsOptions& options);

AnyTensor tensor_from_npy(std::string_view file, Executor& executor);

}  // namespace kiln::detail
