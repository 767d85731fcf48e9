add_executable(kiln-info info.cpp)
kiln_configure_target(kiln-info)
target_include_directories(kiln-info PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(kiln-info PRIVATE kiln_command_line kiln::kiln fmt::fmt)
target_compile_definitions(kiln-info PRIVATE ${backend_macros} KILN_VERSION="${PROJECT_VERSION}"
  KILN_COMPILER="${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}")

add_executable(kiln-onnx onnx.cpp)
kiln_configure_target(kiln-onnx)
target_link_libraries(kiln-onnx PRIVATE kiln_command_line kiln::kiln fmt::fmt)
