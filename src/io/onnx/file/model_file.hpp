#pragma once

#include <filesystem>
#include <map>

#include "io/onnx/file/proto.hpp"
#include "kiln/ops/any_tensor.hpp"
#include "platform/mapped_file.hpp"

namespace kiln::detail::onnx {

/// A model's file and the files of its external data, mapped into memory. Errors do not name the model's
/// file.
class ModelFile {
 public:
  explicit ModelFile(const std::filesystem::path& path)
      : path_(path), file_(path), model_(proto::parse(file_.bytes())) {}

  const proto::Model& model() const { return model_; }

  /// The elements go from the mapping straight to the device, and their pages are then let go.
  AnyTensor read(const proto::Tensor& tensor, Executor& executor);

 private:
  const MappedFile& external_file(std::string_view location);

  std::filesystem::path path_;
  MappedFile file_;
  proto::Model model_;
  std::map<std::string_view, MappedFile> external_;
};

}  // namespace kiln::detail::onnx
