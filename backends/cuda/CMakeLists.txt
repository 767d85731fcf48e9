# Only the toolkit's headers are used: the driver and all libraries are opened at run time.

kiln_optional_part(KILN_CUDA "the CUDA backend")

find_path(KILN_CUDA_INCLUDE_DIR nvrtc.h
  HINTS ${CUDAToolkit_ROOT} ENV CUDAToolkit_ROOT ENV CUDA_PATH ENV CUDA_HOME
  PATHS /usr/local/cuda /opt/cuda
  PATH_SUFFIXES include targets/x86_64-linux/include targets/sbsa-linux/include
  DOC "The CUDA toolkit's headers")
set(toolkit_version 0)
if(EXISTS ${KILN_CUDA_INCLUDE_DIR}/cuda.h AND EXISTS ${KILN_CUDA_INCLUDE_DIR}/cublasLt.h)
  file(STRINGS ${KILN_CUDA_INCLUDE_DIR}/cuda.h version_line REGEX "^#define CUDA_VERSION ")
  string(REGEX MATCH "[0-9]+" toolkit_version "${version_line}")
endif()
if(toolkit_version LESS 12000)
  kiln_go_without(KILN_CUDA "the CUDA backend"
    "cuda.h, nvrtc.h and cublasLt.h of CUDA 12 or later were not found (set CUDAToolkit_ROOT)")
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
# Those that need an optional library's header are chosen below.
list(FILTER sources EXCLUDE REGEX "(cudnn|nccl|cufft|solver)[^/]*$")
kiln_add_library(cuda ${sources})
target_include_directories(kiln_cuda
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  PRIVATE ${PROJECT_SOURCE_DIR}/backends)
target_include_directories(kiln_cuda SYSTEM PRIVATE ${KILN_CUDA_INCLUDE_DIR})
target_link_libraries(kiln_cuda PUBLIC kiln::core PRIVATE ${CMAKE_DL_LIBS})

kiln_embed_kernels(cuda
  kernels/attention.cu kernels/dgrad_hopper.cu kernels/dgrad_phases.cuh kernels/dgrad_warps.cu kernels/prelude.cuh
  kernels/recurrence.cu kernels/row_products.cuh kernels/row_tiles.cuh kernels/tensor_cores.cuh
  kernels/gated_recurrence.cu kernels/thin_conv.cu kernels/attention_mask.cu kernels/attention_scores.cuh
  kernels/attention_stream.cuh kernels/product_tiles.cuh kernels/tile_nest.cuh
  kernels/product_hopper.cu kernels/product_warps.cu)

find_path(KILN_CUDNN_INCLUDE_DIR cudnn_graph.h
  HINTS ${CUDNN_ROOT} ENV CUDNN_ROOT ${KILN_CUDA_INCLUDE_DIR}
  PATH_SUFFIXES include
  DOC "The headers of cuDNN 9")
if(EXISTS ${KILN_CUDNN_INCLUDE_DIR}/cudnn_graph.h)
  target_sources(kiln_cuda PRIVATE conv/cudnn.cpp conv/cudnn_api.cpp)
  target_include_directories(kiln_cuda SYSTEM PRIVATE ${KILN_CUDNN_INCLUDE_DIR})
  message(STATUS "Kiln: CUDA backend, with cuDNN")
else()
  target_sources(kiln_cuda PRIVATE conv/no_cudnn.cpp)
  message(STATUS "Kiln: CUDA backend, with slow convolutions, as cuDNN 9 was not found (set CUDNN_ROOT)")
endif()

find_path(KILN_NCCL_INCLUDE_DIR nccl.h
  HINTS ${NCCL_ROOT} ENV NCCL_ROOT ${KILN_CUDA_INCLUDE_DIR}
  PATH_SUFFIXES include
  DOC "The header of NCCL 2")
if(EXISTS ${KILN_NCCL_INCLUDE_DIR}/nccl.h)
  target_sources(kiln_cuda PRIVATE api/nccl.cpp)
  target_include_directories(kiln_cuda SYSTEM PRIVATE ${KILN_NCCL_INCLUDE_DIR})
else()
  target_sources(kiln_cuda PRIVATE api/no_nccl.cpp)
  message(STATUS "Kiln: ranks exchange CUDA tensors through the host, as NCCL was not found (set NCCL_ROOT)")
endif()

if(EXISTS ${KILN_CUDA_INCLUDE_DIR}/cusolverDn.h)
  target_sources(kiln_cuda PRIVATE linalg/cusolver.cpp linalg/solver_api.cpp)
else()
  target_sources(kiln_cuda PRIVATE linalg/no_cusolver.cpp)
  message(STATUS "Kiln: large CUDA matrices are factored on the host, as cuSOLVER was not found")
endif()
if(EXISTS ${KILN_CUDA_INCLUDE_DIR}/cufft.h)
  target_sources(kiln_cuda PRIVATE fft/cufft.cpp)
else()
  target_sources(kiln_cuda PRIVATE fft/no_cufft.cpp)
  message(STATUS "Kiln: Fourier transforms on CUDA use Kiln's own kernels, as cuFFT was not found")
endif()

# The libraries of wheels, conda and archives lie beside their headers, where the loader does not look.
set(roots "")
foreach(headers IN ITEMS ${KILN_CUDNN_INCLUDE_DIR} ${KILN_NCCL_INCLUDE_DIR} ${KILN_CUDA_INCLUDE_DIR})
  if(IS_DIRECTORY ${headers})
    get_filename_component(root ${headers}/.. ABSOLUTE)
    list(APPEND roots ${root})
  endif()
endforeach()
list(JOIN roots ":" roots)
set_source_files_properties(api/library_search.cpp
  PROPERTIES COMPILE_DEFINITIONS KILN_CUDA_ROOTS="${roots}" SKIP_PRECOMPILE_HEADERS ON)
