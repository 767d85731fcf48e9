#pragma once

#include <filesystem>
#include <functional>
#include <list>
#include <string>

#include "io/mapped_file.hpp"
#include "io/safetensors_format.hpp"
#include "kiln/ops/any_tensor.hpp"

namespace kiln::detail {

/// A quantized tensor is its integers under its own name, its scales under that name with the suffix, and a
/// note in the metadata, under the prefix and its name, of the dtype that they stand for.
inline constexpr const char* scales_suffix = "_scale";
inline constexpr const char* quantized_prefix = "kiln.quantized.";

bool is_index(const std::filesystem::path& path);

/// The safetensors files of one model, or just one, open for reading.
class Shards {
 public:
  /// `op` names the caller in errors.
  Shards(std::string_view op, const std::filesystem::path& path);

  /// What errors start with.
  const std::string& subject() const { return subject_; }
  const safetensors::Strings& metadata() const { return contents_.metadata; }
  /// Without those of scales.
  std::vector<std::string> names() const;

  /// The tensor, from what `make` makes of its arrays.
  AnyTensor tensor(const std::string& name, const std::function<AnyTensor(const StoredArray&)>& make) const;

 private:
  safetensors::Contents open(const std::filesystem::path& path);
  void open_shards(const std::filesystem::path& index);
  void find_quantized();
  const StoredArray& array(const std::string& name) const;

  std::string subject_;
  std::list<MappedFile> files_;
  safetensors::Contents contents_;
  std::map<std::string, DType> quantized_;
};

/// The array's elements on a device.
AnyTensor upload(Executor& executor, const StoredArray& array);

}  // namespace kiln::detail
