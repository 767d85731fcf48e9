#include "io/pytorch/archive.hpp"

#include "core/error_context.hpp"
#include "data/guess_format.hpp"
#include "io/pytorch/contents.hpp"

namespace kiln::detail::pytorch {
namespace {

using pickle::Object;
using enum Object::Kind;

constexpr std::string_view magic_number = "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";

}  // namespace

Archive::Archive(std::string_view file) {
  const Object& root = file.starts_with("PK") ? open_zip(file) : open_series(file);
  tensors_ = list_tensors(root);
}

const Object& Archive::open_zip(std::string_view file) {
  // All members lie in one folder, which has any name.
  for (zip::Member& member : zip::parse(file))
    members_.emplace(member.name.substr(member.name.find('/') + 1), std::move(member));
  if (members_.contains("constants.pkl"))
    fail("it is a TorchScript model; save the model's state_dict() instead, or export it to ONNX");
  const auto found = members_.find("data.pkl");
  if (found == members_.end()) fail("not a file of torch.save: the zip archive has no data.pkl");
  if (const auto order = members_.find("byteorder"); order != members_.end())
    is_big_endian_ = order->second.content() == "big";
  pickle_ = in_context("data.pkl", found->second.content);
  std::string_view unread = pickle_;
  const Object& root = reader_.read(unread);
  check_globals(reader_);
  return root;
}

const Object& Archive::open_series(std::string_view file) {
  if (!file.starts_with('\x80') || file.substr(1, 8).find('{') == 7) {
    if (file.substr(std::min<std::size_t>(file.size(), 8)).starts_with('{'))
      fail("not a file of torch.save: it looks like safetensors");
    refuse_other_format("a file of torch.save", file);
    fail("not a file of torch.save: it is neither a zip archive nor a pickle");
  }
  if (reader_.read(file).text != magic_number) {
    check_globals(reader_);
    fail("it is a plain pickle; write it with torch.save instead");
  }
  // The format's version and facts about the machine come before the object.
  reader_.read(file);
  reader_.read(file);
  const Object& root = reader_.read(file);
  check_globals(reader_);

  std::map<std::string_view, std::size_t> widths;
  for (const Object& object : reader_.objects()) {
    if (object.kind == persistent) widths[object[2].text] = bytes_of(dtype_of_storage(object[1].text));
  }
  for (const Object* key : reader_.read(file).as(sequence).items) {
    const std::size_t width = widths[key->text];
    if (width == 0) fail("the file is damaged: no tensor has the storage '{}'", key->text);
    const std::uint64_t count = read_number(file, 0, 8);
    if (count > (file.size() - 8) / width)
      fail("the file is truncated: it ends within the storage '{}'", key->text);
    storages_[key->text] = file.substr(8, count * width);
    file.remove_prefix(8 + count * width);
  }
  return root;
}

std::string_view Archive::storage(std::string_view key) {
  if (const auto found = storages_.find(key); found != storages_.end()) return found->second;
  const auto member = members_.find("data/" + std::string(key));
  if (member == members_.end()) fail("the file is damaged: it lacks the storage '{}'", key);
  storages_.clear();
  std::string().swap(unzipped_);
  unzipped_ = member->second.content();
  return storages_[key] = unzipped_;
}

const zip::Member* Archive::member_of(const SavedTensor& tensor) const {
  const auto member = members_.find("data/" + std::string(tensor.storage));
  const StoredArray array = tensor.outline();
  const bool is_plain = !is_big_endian_ && array.type->bytes == bytes_of(tensor.dtype);
  return member != members_.end() && is_plain && member->second.size == array.declared_bytes() &&
                 tensor.layout.offset == 0 && tensor.layout.is_dense()
             ? &member->second
             : nullptr;
}

StoredArray Archive::elements(const SavedTensor& tensor) {
  std::string().swap(buffer_);
  if (tensor.storage.empty()) return tensor.elements(tensor.bytes, buffer_);
  StoredArray array = tensor.elements(storage(tensor.storage), buffer_);
  array.is_big_endian = is_big_endian_ && bytes_of(tensor.dtype) > 1;
  return array;
}

}  // namespace kiln::detail::pytorch
