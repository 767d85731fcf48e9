# These sources are built again, so that the fuzzer sees their branches.
set(parsers data/guess_format.cpp data/idx.cpp data/input_file.cpp io/npy_format.cpp io/safetensors_format.cpp
  io/stored_array.cpp io/npz/zip_format.cpp core/dtype.cpp core/fail.cpp core/host_data.cpp core/scalar.cpp core/shape.cpp
  core/shape_math.cpp core/layout.cpp io/pytorch/archive.cpp io/pytorch/contents.cpp io/pytorch/pickle.cpp
  io/pytorch/saved_tensor.cpp io/onnx/file/elements.cpp io/onnx/file/order.cpp io/onnx/file/parse.cpp io/onnx/load/lower.cpp)
list(TRANSFORM parsers PREPEND ${PROJECT_SOURCE_DIR}/src/)
add_executable(kiln_fuzz EXCLUDE_FROM_ALL parsers.cpp)
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize=address")
  target_sources(kiln_fuzz PRIVATE ${parsers})
endif()
kiln_configure_target(kiln_fuzz)
target_include_directories(kiln_fuzz PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_compile_options(kiln_fuzz PRIVATE -fsanitize=fuzzer)
target_link_options(kiln_fuzz PRIVATE -fsanitize=fuzzer)
target_link_libraries(kiln_fuzz PRIVATE kiln::kiln fmt::fmt nlohmann_json::nlohmann_json ZLIB::ZLIB)
if(KILN_PROTOZERO_INCLUDE_DIR)
  target_compile_definitions(kiln_fuzz PRIVATE KILN_WITH_PROTOZERO)
  target_include_directories(kiln_fuzz SYSTEM PRIVATE ${KILN_PROTOZERO_INCLUDE_DIR})
endif()
if(TARGET kiln::libzip)
  target_compile_definitions(kiln_fuzz PRIVATE KILN_WITH_LIBZIP)
  target_link_libraries(kiln_fuzz PRIVATE kiln::libzip)
endif()
