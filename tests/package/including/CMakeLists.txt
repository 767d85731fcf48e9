# An application that builds Kiln with itself: from this checkout, or from the git repository at REPOSITORY.
cmake_minimum_required(VERSION 3.25)
project(including LANGUAGES CXX)

set(settings CMAKE_BUILD_TYPE CMAKE_CXX_FLAGS CMAKE_CXX_STANDARD CMAKE_CXX_COMPILER_LAUNCHER BUILD_SHARED_LIBS)
foreach(setting IN LISTS settings)
  set(own_${setting} "${${setting}}")
endforeach()

if(REPOSITORY)
  include(FetchContent)
  FetchContent_Declare(kiln GIT_REPOSITORY ${REPOSITORY} GIT_TAG main)
  FetchContent_MakeAvailable(kiln)
else()
  add_subdirectory(../../.. kiln)
endif()

foreach(setting IN LISTS settings)
  if(NOT "${${setting}}" STREQUAL "${own_${setting}}")
    message(FATAL_ERROR "Kiln has changed the application's ${setting}")
  endif()
endforeach()
foreach(target kiln_tests kiln_bench kiln-info fashion_mnist kiln_command_line CLI11::CLI11)
  if(TARGET ${target})
    message(FATAL_ERROR "Kiln has added ${target} to the application")
  endif()
endforeach()

add_executable(demo ${kiln_SOURCE_DIR}/examples/oscillator/main.cpp)
target_link_libraries(demo PRIVATE kiln::kiln)

add_executable(application ../application/main.cpp)
target_link_libraries(application PRIVATE kiln::kiln)
include(../application/inherited_flags.cmake)
