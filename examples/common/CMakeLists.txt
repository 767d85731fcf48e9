# The option parser of Kiln's own programs. It is not installed, and neither the library nor an application needs it.

kiln_find_optional_package(CLI11 2)
if(NOT CLI11_FOUND)
  message(STATUS "Kiln: no kiln-info, benchmarks, or examples and test programs with options, as CLI11 was not found")
  return()
endif()

add_library(kiln_command_line STATIC command_line.cpp)
kiln_configure_target(kiln_command_line)
target_link_libraries(kiln_command_line PUBLIC kiln::kiln PRIVATE CLI11::CLI11)
target_include_directories(kiln_command_line INTERFACE ${PROJECT_SOURCE_DIR}/examples)
