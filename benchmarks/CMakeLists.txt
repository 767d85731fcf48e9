add_executable(kiln_bench attention.cpp cases.cpp compile_time.cpp dgrad.cpp kernels.cpp main.cpp peer.cpp
  recurrence.cpp shell.cpp table.cpp)
kiln_configure_target(kiln_bench)
target_include_directories(kiln_bench PRIVATE ${PROJECT_SOURCE_DIR}/examples)
target_link_libraries(kiln_bench PRIVATE kiln::kiln fmt::fmt)
set_property(SOURCE compile_time.cpp PROPERTY COMPILE_DEFINITIONS KILN_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

if(TARGET kiln_example_models)
  add_executable(kiln_workload workload.cpp)
  kiln_configure_target(kiln_workload)
  target_link_libraries(kiln_workload PRIVATE kiln_example_models)
endif()

kiln_add_unbuilt_sources(kiln_compiled_program compile/training.cpp)
target_link_libraries(kiln_compiled_program PRIVATE kiln::kiln)

# torch_peer.py builds these on demand, against the PyTorch that it runs under.
find_path(KILN_TORCH_INCLUDE_DIR torch/csrc/api/include/torch/torch.h
  HINTS ${Torch_ROOT} ENV Torch_ROOT PATH_SUFFIXES include DOC "LibTorch's headers, for clang-tidy only")
if(KILN_TORCH_INCLUDE_DIR)
  kiln_add_unbuilt_sources(kiln_libtorch_programs libtorch/add.cpp libtorch/hello.cpp)
  target_include_directories(kiln_libtorch_programs SYSTEM PRIVATE
    ${KILN_TORCH_INCLUDE_DIR} ${KILN_TORCH_INCLUDE_DIR}/torch/csrc/api/include)
endif()
