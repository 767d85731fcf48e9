#include "kiln/io/dlpack.hpp"

#include <memory>

#include "core/error_context.hpp"
#include "io/dlpack_abi.hpp"
#include "kiln/runtime/blob.hpp"

namespace kiln::detail {
namespace {

using dlpack::Managed;
using dlpack::ManagedVersioned;

dlpack::TypeCode code_of(DType dtype) {
  if (dtype == DType::boolean) return dlpack::boolean;
  if (dtype == DType::u8) return dlpack::unsigned_integer;
  if (dtype == DType::bf16) return dlpack::brain_real;
  if (is_complex(dtype)) return dlpack::complex;
  return is_floating(dtype) ? dlpack::real : dlpack::signed_integer;
}

DType dtype_of_tensor(const dlpack::Tensor& tensor) {
  for (int number = 0; number < dtype_count; ++number) {
    const auto dtype = static_cast<DType>(number);
    if (tensor.code == code_of(dtype) && tensor.bits == 8 * size_of(dtype) && tensor.lanes == 1) return dtype;
  }
  fail("Kiln has no dtype of code {} with {} bits and {} lane(s)", static_cast<int>(tensor.code), tensor.bits,
       tensor.lanes);
}

/// Owns everything that an exported DLPack tensor points to.
template <class Wrapper>
struct Export {
  Blob blob;
  std::vector<std::int64_t> sizes = {};
  Wrapper wrapper = {};
};

template <class Wrapper>
Wrapper* export_tensor(const AnyTensor& tensor) {
  const std::string device = bottom_of(tensor.executor()).name();
  const bool is_cuda = device.starts_with("cuda:");
  if (!is_cuda && device != "cpu")
    fail("to_dlpack: expected a tensor on the CPU or on CUDA, got one on {}", device);
  auto exported = std::make_unique<Export<Wrapper>>(Export<Wrapper>{to_blob(tensor, {.keep_strides = true})});
  const Blob& blob = exported->blob;
  blob.wait();
  for (const Shape& list : {blob.shape(), blob.strides()})
    exported->sizes.insert(exported->sizes.end(), list.begin(), list.end());
  exported->wrapper.tensor = {.data = tensor.shape().numel() == 0 ? nullptr : const_cast<void*>(blob.data()),
                              .device_type = is_cuda ? dlpack::cuda : dlpack::cpu,
                              .device_index = is_cuda ? std::stoi(device.substr(device.find(':') + 1)) : 0,
                              .rank = tensor.rank(),
                              .code = code_of(tensor.dtype()),
                              .bits = static_cast<std::uint8_t>(8 * size_of(tensor.dtype())),
                              .lanes = 1,
                              .shape = exported->sizes.data(),
                              .strides = exported->sizes.data() + tensor.rank(),
                              .byte_offset = 0};
  exported->wrapper.context = exported.get();
  exported->wrapper.deleter = [](Wrapper* self) { delete static_cast<Export<Wrapper>*>(self->context); };
  return &exported.release()->wrapper;
}

const dlpack::Tensor& tensor_in(const void* managed, bool is_versioned) {
  if (managed == nullptr) fail("from_dlpack: expected a tensor, got null");
  if (!is_versioned) return static_cast<const Managed*>(managed)->tensor;
  const auto& versioned = *static_cast<const ManagedVersioned*>(managed);
  if (versioned.major != 1) fail("from_dlpack: expected version 1 of DLPack, got {}", versioned.major);
  return versioned.tensor;
}

template <class Wrapper>
void give_back(void* managed) {
  auto* const wrapper = static_cast<Wrapper*>(managed);
  if (wrapper->deleter != nullptr) wrapper->deleter(wrapper);
}

}  // namespace

DLManagedTensor* to_dlpack(const AnyTensor& tensor) {
  return reinterpret_cast<DLManagedTensor*>(export_tensor<Managed>(tensor));
}

DLManagedTensorVersioned* to_dlpack_versioned(const AnyTensor& tensor) {
  auto* const versioned = export_tensor<ManagedVersioned>(tensor);
  versioned->major = 1;
  versioned->flags = dlpack::read_only;
  return reinterpret_cast<DLManagedTensorVersioned*>(versioned);
}

Dlpack::Dlpack(DLManagedTensor* managed) : managed_(managed), is_versioned_(false) {}
Dlpack::Dlpack(DLManagedTensorVersioned* managed) : managed_(managed), is_versioned_(true) {}

int Dlpack::device_index() const { return tensor_in(managed_, is_versioned_).device_index; }

std::string Dlpack::device_name() const {
  const dlpack::DeviceType type = tensor_in(managed_, is_versioned_).device_type;
  if (type == dlpack::cpu || type == dlpack::cuda_host) return "cpu";
  if (type == dlpack::cuda || type == dlpack::cuda_managed) return fmt::format("cuda:{}", device_index());
  fail("from_dlpack: expected memory of the CPU or of CUDA, got the device type {}", static_cast<int>(type));
}

AnyTensor Dlpack::adopt(Executor& executor) const {
  const std::string device = device_name();
  const dlpack::Tensor& tensor = tensor_in(managed_, is_versioned_);
  return in_context("from_dlpack", [&] {
    if (bottom_of(executor).name() != device)
      fail("the tensor is on {}, but the backend is on {}", device, executor.name());
    if (tensor.rank < 0 || tensor.rank > max_rank || (tensor.rank > 0 && tensor.shape == nullptr))
      fail("expected the sizes of at most {} axes, got a rank of {}", max_rank, tensor.rank);
    const auto list = [&](const std::int64_t* first) {
      return Shape(std::vector(first, first + tensor.rank));
    };
    const auto* const data = static_cast<const std::byte*>(tensor.data);
    return from_blob(executor, data != nullptr ? data + tensor.byte_offset : nullptr,
                     {list(tensor.shape), dtype_of_tensor(tensor)},
                     tensor.strides != nullptr ? std::optional(list(tensor.strides)) : std::nullopt,
                     [release = is_versioned_ ? give_back<ManagedVersioned> : give_back<Managed>,
                      managed = managed_] { release(managed); });
  });
}

}  // namespace kiln::detail
