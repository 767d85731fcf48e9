#pragma once

#include <cuda.h>
#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "kiln/core/error.hpp"
#include "platform/shared_library.hpp"

namespace kiln::detail::cuda {

/// The functions of libcuda that Kiln calls.
struct DriverApi {
  SharedLibrary library;

  KILN_DETAIL_IMPORT(library, cuInit);
  KILN_DETAIL_IMPORT(library, cuDriverGetVersion);
  KILN_DETAIL_IMPORT(library, cuGetErrorName);
  KILN_DETAIL_IMPORT(library, cuGetErrorString);
  KILN_DETAIL_IMPORT(library, cuDeviceGetCount);
  KILN_DETAIL_IMPORT(library, cuDeviceGet);
  KILN_DETAIL_IMPORT(library, cuDeviceGetAttribute);
  KILN_DETAIL_IMPORT(library, cuDeviceGetName);
  KILN_DETAIL_IMPORT(library, cuDeviceGetUuid);
  KILN_DETAIL_IMPORT(library, cuDeviceTotalMem);
  KILN_DETAIL_IMPORT(library, cuDevicePrimaryCtxRetain);
  KILN_DETAIL_IMPORT(library, cuCtxGetCurrent);
  KILN_DETAIL_IMPORT(library, cuCtxPushCurrent);
  KILN_DETAIL_IMPORT(library, cuCtxPopCurrent);
  KILN_DETAIL_IMPORT(library, cuMemAlloc);
  KILN_DETAIL_IMPORT(library, cuMemFree);
  KILN_DETAIL_IMPORT(library, cuMemHostAlloc);
  KILN_DETAIL_IMPORT(library, cuMemFreeHost);
  KILN_DETAIL_IMPORT(library, cuMemcpyHtoDAsync);
  KILN_DETAIL_IMPORT(library, cuMemcpyDtoHAsync);
  KILN_DETAIL_IMPORT(library, cuMemsetD8Async);
  KILN_DETAIL_IMPORT(library, cuPointerGetAttribute);
  KILN_DETAIL_IMPORT(library, cuStreamCreateWithPriority);
  KILN_DETAIL_IMPORT(library, cuStreamWaitEvent);
  KILN_DETAIL_IMPORT(library, cuStreamGetCtx);
  KILN_DETAIL_IMPORT(library, cuStreamDestroy);
  KILN_DETAIL_IMPORT(library, cuStreamSynchronize);
  KILN_DETAIL_IMPORT(library, cuStreamBeginCapture);
  KILN_DETAIL_IMPORT(library, cuStreamEndCapture);
  KILN_DETAIL_IMPORT(library, cuEventCreate);
  KILN_DETAIL_IMPORT(library, cuEventDestroy);
  KILN_DETAIL_IMPORT(library, cuEventRecord);
  KILN_DETAIL_IMPORT(library, cuEventQuery);
  KILN_DETAIL_IMPORT(library, cuEventSynchronize);
  KILN_DETAIL_IMPORT(library, cuModuleLoadData);
  KILN_DETAIL_IMPORT(library, cuModuleUnload);
  KILN_DETAIL_IMPORT(library, cuModuleGetFunction);
  KILN_DETAIL_IMPORT(library, cuOccupancyMaxActiveBlocksPerMultiprocessor);
  KILN_DETAIL_IMPORT(library, cuFuncSetAttribute);
  KILN_DETAIL_IMPORT(library, cuLaunchKernelEx);
  KILN_DETAIL_IMPORT(library, cuTensorMapEncodeIm2col);
  KILN_DETAIL_IMPORT(library, cuTensorMapEncodeTiled);
  KILN_DETAIL_IMPORT(library, cuGraphDestroy);
  KILN_DETAIL_IMPORT(library, cuGraphInstantiateWithFlags);
  KILN_DETAIL_IMPORT(library, cuGraphExecDestroy);
  KILN_DETAIL_IMPORT(library, cuGraphLaunch);
};

/// The initialised driver. Throws an `Error` that says why there is none.
const DriverApi& api();

/// The newest CUDA that the driver can run, such as {12, 3}.
std::pair<int, int> driver_version();

/// Opens a library of the toolkit, such as "nvrtc", in the newest major version that the driver can run.
/// Some libraries' own versions are `lag` behind the toolkit's.
SharedLibrary open_toolkit_library(std::string_view name, int lag = 0);

/// Says on the standard error that `ops` do without an optional library.
void warn_of_slow_kernels(std::string_view ops, std::string_view library, const Error& error);

[[noreturn]] void fail_driver_call(CUresult result, std::string_view action);

/// Throws an `Error` unless a driver call succeeded. `action` continues "could not".
inline void check(CUresult result, std::string_view action) {
  if (result != CUDA_SUCCESS) fail_driver_call(result, action);
}

inline CUdeviceptr device_pointer(const std::byte* address) { return reinterpret_cast<CUdeviceptr>(address); }

/// Owns an object of a C library, along with the function that destroys it.
template <class Handle, class Status = CUresult>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Status (*)(Handle)>;

/// Opens the first of `files` that the loader finds, or that lies under a folder that the environment names,
/// under one whose headers Kiln was built with, or in the toolkit's usual place. The `Error` lists them all.
SharedLibrary find_library(std::span<const std::string> files);

}  // namespace kiln::detail::cuda
