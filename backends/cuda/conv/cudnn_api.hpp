#pragma once

#include <cudnn_graph.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "cuda/api/libraries.hpp"

namespace kiln::detail::cuda {

/// The functions of cuDNN's graph API that Kiln calls.
struct CudnnApi {
  SharedLibrary library;

  KILN_DETAIL_IMPORT(library, cudnnGetVersion);
  KILN_DETAIL_IMPORT(library, cudnnGetErrorString);
  KILN_DETAIL_IMPORT(library, cudnnCreate);
  KILN_DETAIL_IMPORT(library, cudnnDestroy);
  KILN_DETAIL_IMPORT(library, cudnnSetStream);
  KILN_DETAIL_IMPORT(library, cudnnBackendCreateDescriptor);
  KILN_DETAIL_IMPORT(library, cudnnBackendDestroyDescriptor);
  KILN_DETAIL_IMPORT(library, cudnnBackendSetAttribute);
  KILN_DETAIL_IMPORT(library, cudnnBackendGetAttribute);
  KILN_DETAIL_IMPORT(library, cudnnBackendFinalize);
  KILN_DETAIL_IMPORT(library, cudnnBackendExecute);
};

/// If cuDNN is not found, this throws an `Error` that lists the folders searched.
CudnnApi open_cudnn();

/// The library, if it is installed. The first call opens it.
const std::optional<CudnnApi>& cudnn();

/// Throws an `Error` unless a call succeeded. `action` continues "could not".
void check(cudnnStatus_t status, std::string_view action);

/// An object of the graph API: its attributes are set, then it is finalized, and then they can be read.
class CudnnDescriptor {
 public:
  using Name = cudnnBackendAttributeName_t;
  using Type = cudnnBackendAttributeType_t;

  explicit CudnnDescriptor(cudnnBackendDescriptorType_t type);

  cudnnBackendDescriptor_t get() const { return handle_.get(); }

  void set(Name name, Type type, const void* values, std::int64_t count = 1);
  void set(Name name, std::span<const std::int64_t> values);
  void set(Name name, std::int64_t value) { set(name, CUDNN_TYPE_INT64, &value); }
  void set(Name name, const CudnnDescriptor& value);

  void finalize();
  /// Returns false if cuDNN cannot do what is described.
  bool try_finalize();

  /// Reads up to `capacity` values and returns their number.
  std::int64_t read(Name name, Type type, void* values, std::int64_t capacity = 1) const;
  /// Reads an attribute that is a list of descriptors.
  std::vector<CudnnDescriptor> read_descriptors(Name name, cudnnBackendDescriptorType_t type) const;

 private:
  Owned<cudnnBackendDescriptor_t, cudnnStatus_t> handle_;
};

}  // namespace kiln::detail::cuda
