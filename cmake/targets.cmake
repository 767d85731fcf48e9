# How Kiln's own targets are compiled. Nothing here reaches an application but the C++ standard.

function(kiln_configure_target target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  set_target_properties(${target} PROPERTIES CXX_EXTENSIONS OFF CXX_SCAN_FOR_MODULES OFF)
  target_compile_options(${target} PRIVATE
    -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wno-sign-conversion -Wnon-virtual-dtor
    $<$<BOOL:${KILN_WARNINGS_AS_ERRORS}>:-Werror>)
endfunction()

# Adds the library kiln::NAME from the sources that follow. It sees the private headers in src/.
function(kiln_add_library name)
  add_library(kiln_${name} ${ARGN})
  add_library(kiln::${name} ALIAS kiln_${name})
  kiln_configure_target(kiln_${name})
  set_target_properties(kiln_${name} PROPERTIES EXPORT_NAME ${name} POSITION_INDEPENDENT_CODE ON
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
  set_property(TARGET kiln_${name} APPEND PROPERTY INSTALL_RPATH $ORIGIN)
  # Without this, position-independent code may not inline one exported function into another.
  target_compile_options(kiln_${name} PRIVATE -fno-semantic-interposition)
  target_include_directories(kiln_${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(kiln_${name} PRIVATE fmt::fmt Threads::Threads)
  # Reading these again for each source is a third of the build.
  target_precompile_headers(kiln_${name} PRIVATE <algorithm> <atomic> <chrono> <cmath> <filesystem> <functional> <map>
    <mutex> <fmt/format.h> <kiln/ops/any_tensor.hpp>)
endfunction()

# Declares the option of a part that needs more than the core does. Leaves the calling file if it is off.
macro(kiln_optional_part option part)
  set(${option} AUTO CACHE STRING "Build ${part}: ON, OFF, or AUTO where what it needs is found")
  set_property(CACHE ${option} PROPERTY STRINGS AUTO ON OFF)
  if(NOT ${option})
    message(STATUS "Kiln: without ${part}, as ${option} is off")
    return()
  endif()
endmacro()

# Leaves the calling file, and fails if the option insists on the part.
macro(kiln_go_without option part problem)
  string(TOUPPER "${${option}}" choice)
  if(NOT choice STREQUAL "AUTO")
    message(FATAL_ERROR "Kiln: ${option} is on, but ${problem}")
  endif()
  message(STATUS "Kiln: without ${part}, as ${problem}")
  return()
endmacro()

# Adds a target that is never built, to give sources that are compiled elsewhere a compile command for
# clang-tidy and editors.
function(kiln_add_unbuilt_sources target)
  add_library(${target} OBJECT EXCLUDE_FROM_ALL ${ARGN})
  kiln_configure_target(${target})
endfunction()

# Gives the library of a backend the text of its device code, which it compiles at run time. The file
# kernels/NAME.EXTENSION becomes the variable NAME_source of its kernels/sources.hpp.
function(kiln_embed_kernels backend)
  foreach(file IN LISTS ARGN)
    get_filename_component(name ${file} NAME_WE)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
    file(READ ${file} text)
    configure_file(${PROJECT_SOURCE_DIR}/cmake/embedded_source.cpp.in ${name}_source.cpp @ONLY)
    target_sources(kiln_${backend} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${name}_source.cpp)
  endforeach()
endfunction()
