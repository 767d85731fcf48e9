cmake_minimum_required(VERSION 3.25)
project(application LANGUAGES CXX)

find_package(kiln 0.0 CONFIG QUIET)
if(kiln_FOUND)
  message(FATAL_ERROR "The package claims to be compatible with another minor version")
endif()
find_package(kiln CONFIG QUIET COMPONENTS abacus)
if(kiln_FOUND)
  message(FATAL_ERROR "The package claims a component that does not exist")
endif()
find_package(kiln CONFIG REQUIRED COMPONENTS cpu OPTIONAL_COMPONENTS cuda)

add_executable(application main.cpp)
target_link_libraries(application PRIVATE kiln::kiln)

# These expressions include all that Kiln's own dependencies pass on.
set(options "$<JOIN:$<TARGET_PROPERTY:kiln::kiln,INTERFACE_COMPILE_OPTIONS>, >")
set(macros "$<JOIN:$<TARGET_PROPERTY:kiln::kiln,INTERFACE_COMPILE_DEFINITIONS>, >")
set_property(SOURCE main.cpp PROPERTY COMPILE_DEFINITIONS "INHERITED_FLAGS=\"${options}${macros}\"")
