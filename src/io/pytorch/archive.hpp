#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "io/npz/zip_format.hpp"
#include "io/pytorch/pickle.hpp"
#include "io/pytorch/saved_tensor.hpp"

namespace kiln::detail::pytorch {

/// A file of `torch.save`: a zip archive since PyTorch 1.6, and before that a series of pickles and storages.
class Archive {
 public:
  /// The bytes must outlive this object.
  explicit Archive(std::string_view file);
  Archive(const Archive&) = delete;
  Archive& operator=(const Archive&) = delete;
  ~Archive() = default;

  const std::map<std::string, SavedTensor>& tensors() const { return tensors_; }

  /// The elements of one of `tensors`, which last until the next call. The last storage is kept, for its
  /// other views.
  StoredArray elements(const SavedTensor& tensor);
  /// The member that holds just this tensor's elements, in their order and ready for use, or null.
  const zip::Member* member_of(const SavedTensor& tensor) const;

 private:
  const pickle::Object& open_zip(std::string_view file);
  const pickle::Object& open_series(std::string_view file);
  std::string_view storage(std::string_view key);

  std::string pickle_;
  pickle::Reader reader_;
  std::map<std::string, SavedTensor> tensors_;
  std::map<std::string, zip::Member, std::less<>> members_;
  std::map<std::string_view, std::string_view> storages_;
  bool is_big_endian_ = false;
  std::string unzipped_;
  std::string buffer_;
};

}  // namespace kiln::detail::pytorch
