cmake_minimum_required(VERSION 3.25)
project(kiln VERSION 0.1.0 DESCRIPTION "A C++20 tensor library" LANGUAGES CXX)

option(KILN_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(KILN_WARNINGS_AS_ERRORS "Fail the build on a compiler warning" OFF)

include(cmake/targets.cmake)

find_package(Threads REQUIRED)
find_package(fmt CONFIG REQUIRED)

add_subdirectory(src)
foreach(backend cpu cuda)
  if(EXISTS ${PROJECT_SOURCE_DIR}/backends/${backend}/CMakeLists.txt)
    add_subdirectory(backends/${backend})
  endif()
endforeach()

file(GLOB dispatch_sources CONFIGURE_DEPENDS src/dispatch/*.cpp)
kiln_add_library(kiln ${dispatch_sources})
target_link_libraries(kiln_kiln PUBLIC kiln::core kiln::cpu)
if(TARGET kiln::cuda)
  target_link_libraries(kiln_kiln PUBLIC kiln::cuda)
  target_compile_definitions(kiln_kiln PRIVATE KILN_WITH_CUDA)
endif()
