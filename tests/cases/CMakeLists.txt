find_package(nlohmann_json CONFIG REQUIRED)

# Objects, because an archive would drop the op tables, to which nothing refers.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "(/main|_test)\\.cpp$")
add_library(kiln_case_runner OBJECT ${sources})
target_include_directories(kiln_case_runner PUBLIC ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(kiln_case_runner PUBLIC kiln::kiln fmt::fmt PRIVATE nlohmann_json::nlohmann_json ZLIB::ZLIB)
kiln_configure_target(kiln_case_runner)
target_compile_options(kiln_case_runner PRIVATE -O0)
target_precompile_headers(kiln_case_runner PRIVATE <kiln/kiln.hpp>)

target_sources(kiln_tests PRIVATE runner_test.cpp)
target_link_libraries(kiln_tests PRIVATE kiln_case_runner)

if(NOT TARGET kiln_command_line)
  return()
endif()
add_executable(kiln_cases main.cpp)
kiln_configure_target(kiln_cases)
target_compile_options(kiln_cases PRIVATE -O0)
target_link_libraries(kiln_cases PRIVATE kiln_case_runner kiln_command_line)
set_target_properties(kiln_cases PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

# ctest reads this script each time that it runs, so the environment need not be set when configuring.
set(devices cpu cuda vulkan)
set(KILN_CASES_DIR "" CACHE PATH "A folder of reference cases for ctest; the environment variable overrides it")
configure_file(add_tests.cmake.in add_tests.cmake @ONLY)
set_property(DIRECTORY PROPERTY TEST_INCLUDE_FILES ${CMAKE_CURRENT_BINARY_DIR}/add_tests.cmake)
