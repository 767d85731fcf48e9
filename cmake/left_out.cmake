# Writes left_out.txt: patterns of the sources that have no compile command because an optional dependency is
# absent. `./dev lint` refuses any other source that has none.

set(left_out "")
if(NOT TARGET kiln::cuda)
  string(APPEND left_out "^backends/cuda/\n^tests/cuda/\n")
elseif(NOT EXISTS ${KILN_CUDNN_INCLUDE_DIR}/cudnn_graph.h)
  string(APPEND left_out "^backends/cuda/conv/cudnn\n")
else()
  kiln_add_unbuilt_sources(kiln_without_cudnn backends/cuda/conv/no_cudnn.cpp)
  target_include_directories(kiln_without_cudnn PRIVATE $<TARGET_PROPERTY:kiln_cuda,INCLUDE_DIRECTORIES>)
  target_include_directories(kiln_without_cudnn SYSTEM PRIVATE ${KILN_CUDA_INCLUDE_DIR})
  target_link_libraries(kiln_without_cudnn PRIVATE fmt::fmt)
endif()
if(NOT TARGET kiln_libtorch_programs)
  string(APPEND left_out "^benchmarks/libtorch/\n")
endif()
file(WRITE ${PROJECT_BINARY_DIR}/left_out.txt "${left_out}")
