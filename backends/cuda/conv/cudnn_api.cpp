#include "cuda/conv/cudnn_api.hpp"

#include <algorithm>
#include <array>
#include <string>

#include "core/fail.hpp"
#include "cuda/api/libraries.hpp"

namespace kiln::detail::cuda {
namespace {

cudnnBackendDescriptor_t create(cudnnBackendDescriptorType_t type) {
  cudnnBackendDescriptor_t descriptor = nullptr;
  check(cudnn()->cudnnBackendCreateDescriptor(type, &descriptor), "create a descriptor");
  return descriptor;
}

bool is_lack_of_memory(cudnnStatus_t status) {
  return status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED ||
         status == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED;
}

}  // namespace

CudnnApi open_cudnn() {
  const SharedLibrary library = find_library(std::array{std::string("libcudnn.so.9")});
  // cuDNN opens its own toolkit's cuBLASLt by its bare name, and some versions end the process if that fails.
  const std::size_t toolkit =
      library.function<decltype(cudnnGetCudartVersion)>("cudnnGetCudartVersion")() / 1000;
  find_library(std::array{fmt::format("libcublasLt.so.{}", toolkit)});
  return {library};
}

const std::optional<CudnnApi>& cudnn() {
  static const auto functions = []() -> std::optional<CudnnApi> {
    try {
      return open_cudnn();
    } catch (const Error& error) {
      warn_of_slow_kernels("convolutions", "cuDNN", error);
      return std::nullopt;
    }
  }();
  return functions;
}

void check(cudnnStatus_t status, std::string_view action) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  const std::string message =
      fmt::format("conv: cuDNN could not {}: {}", action, cudnn()->cudnnGetErrorString(status));
  if (is_lack_of_memory(status)) throw OutOfMemory(message);
  throw Error(message);
}

CudnnDescriptor::CudnnDescriptor(cudnnBackendDescriptorType_t type)
    : handle_(create(type), cudnn()->cudnnBackendDestroyDescriptor) {}

void CudnnDescriptor::set(Name name, Type type, const void* values, std::int64_t count) {
  check(cudnn()->cudnnBackendSetAttribute(get(), name, type, count, values), "set an attribute");
}

void CudnnDescriptor::set(Name name, std::span<const std::int64_t> values) {
  set(name, CUDNN_TYPE_INT64, values.data(), std::ssize(values));
}

void CudnnDescriptor::set(Name name, const CudnnDescriptor& value) {
  const std::array handles = {value.get()};
  set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, static_cast<const void*>(handles.data()));
}

void CudnnDescriptor::finalize() { check(cudnn()->cudnnBackendFinalize(get()), "finalize a descriptor"); }

// The tuner remembers a refusal, so a temporary lack of memory must not count as one.
bool CudnnDescriptor::try_finalize() {
  const cudnnStatus_t status = cudnn()->cudnnBackendFinalize(get());
  if (is_lack_of_memory(status)) check(status, "finalize a descriptor");
  return status == CUDNN_STATUS_SUCCESS;
}

std::int64_t CudnnDescriptor::read(Name name, Type type, void* values, std::int64_t capacity) const {
  std::int64_t count = 0;
  check(cudnn()->cudnnBackendGetAttribute(get(), name, type, capacity, &count, values), "read an attribute");
  return count;
}

std::vector<CudnnDescriptor> CudnnDescriptor::read_descriptors(Name name,
                                                               cudnnBackendDescriptorType_t type) const {
  // The caller supplies the objects, and cuDNN fills them in.
  const std::int64_t capacity = read(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, nullptr, 0);
  std::vector<CudnnDescriptor> descriptors;
  if (capacity == 0) return descriptors;
  std::vector<cudnnBackendDescriptor_t> handles(capacity);
  for (cudnnBackendDescriptor_t& handle : handles) handle = descriptors.emplace_back(type).get();
  const std::int64_t count =
      read(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, static_cast<void*>(handles.data()), capacity);
  descriptors.erase(descriptors.begin() + std::min(count, capacity), descriptors.end());
  return descriptors;
}

}  // namespace kiln::detail::cuda
