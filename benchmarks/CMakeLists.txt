# The workloads register themselves, so they are linked as objects.
file(GLOB workloads CONFIGURE_DEPENDS workloads/*.cpp)
if(NOT TARGET kiln_example_models)
  list(FILTER workloads EXCLUDE REGEX "/(generation|imported|models)\\.cpp$")
endif()
add_executable(kiln_bench main.cpp model.cpp ${workloads})
kiln_configure_target(kiln_bench)
target_precompile_headers(kiln_bench PRIVATE <fmt/format.h> <kiln/kiln.hpp>)
target_include_directories(kiln_bench PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(kiln_bench PRIVATE $<TARGET_NAME_IF_EXISTS:kiln_example_models> kiln_command_line fmt::fmt
  nlohmann_json::nlohmann_json)
set_property(SOURCE workloads/overhead.cpp PROPERTY COMPILE_DEFINITIONS KILN_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

find_program(KILN_PYTHON3 python3 DOC "Python, for the test of the benchmark harness")
if(KILN_BUILD_TESTS AND KILN_PYTHON3 AND TARGET kiln_example_models)
  add_test(NAME bench COMMAND ${KILN_PYTHON3} ${CMAKE_CURRENT_SOURCE_DIR}/bench.py $<TARGET_FILE:kiln_bench>
    --device cpu --alone --rounds 1 --out results add_chain:4 cnn:2:4)
  set_tests_properties(bench PROPERTIES PASS_REGULAR_EXPRESSION "add_chain .* 4 floats.*batch 2, width 4.*first step")
endif()

# The sweep calls the ops by name, through the tables of the reference cases.
if(TARGET kiln_case_runner)
  # The tests compile those without optimizing, which would add microseconds to each call.
  add_library(kiln_sweep_ops OBJECT EXCLUDE_FROM_ALL $<TARGET_PROPERTY:kiln_case_runner,SOURCES>)
  kiln_configure_target(kiln_sweep_ops)
  target_include_directories(kiln_sweep_ops PUBLIC ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(kiln_sweep_ops PUBLIC kiln::kiln fmt::fmt nlohmann_json::nlohmann_json ZLIB::ZLIB)
  set_target_properties(kiln_sweep_ops PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

  add_executable(kiln_sweep EXCLUDE_FROM_ALL sweep/main.cpp)
  kiln_configure_target(kiln_sweep)
  target_include_directories(kiln_sweep PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(kiln_sweep PRIVATE kiln_sweep_ops kiln_command_line)
  set_target_properties(kiln_sweep PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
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
