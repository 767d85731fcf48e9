cmake_minimum_required(VERSION 3.25)
project(kiln VERSION 0.1.0 DESCRIPTION "A C++20 tensor library" LANGUAGES CXX)

option(KILN_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(KILN_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(KILN_BUILD_BENCHMARKS "Build the benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(KILN_INSTALL "Generate the rules for cmake --install" ${PROJECT_IS_TOP_LEVEL})
option(KILN_WARNINGS_AS_ERRORS "Fail the build on a compiler warning" OFF)

# The build type and the launcher are the choice of a project that includes Kiln.
if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set_property(CACHE CMAKE_BUILD_TYPE PROPERTY VALUE Release)
  endif()
  find_program(KILN_CCACHE ccache DOC "The compiler cache, or OFF for none")
  if(KILN_CCACHE AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
    set(CMAKE_CXX_COMPILER_LAUNCHER ${KILN_CCACHE})
  endif()
endif()

include(cmake/targets.cmake)

find_package(Threads REQUIRED)
find_package(fmt CONFIG REQUIRED)
find_package(ZLIB REQUIRED)

add_subdirectory(src)
add_subdirectory(backends/cpu)
add_subdirectory(backends/cuda)  # Defines no target where the toolkit is missing.

file(GLOB dispatch_sources CONFIGURE_DEPENDS src/dispatch/*.cpp)
kiln_add_library(kiln ${dispatch_sources})
set_target_properties(kiln_kiln PROPERTIES OUTPUT_NAME kiln)
target_link_libraries(kiln_kiln PUBLIC kiln::core kiln::cpu)
if(TARGET kiln::cuda)
  target_link_libraries(kiln_kiln PUBLIC kiln::cuda)
  target_compile_definitions(kiln_kiln PRIVATE KILN_WITH_CUDA)
endif()

if(KILN_INSTALL)
  include(cmake/install.cmake)
endif()
if(KILN_BUILD_TESTS AND EXISTS ${PROJECT_SOURCE_DIR}/tests/CMakeLists.txt)
  enable_testing()
  add_subdirectory(tests)
endif()
