# Dispatch and what builds on it need the backends, and so belong to kiln::kiln.
# Images, zip archives and MPI have targets of their own.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp ${PROJECT_SOURCE_DIR}/backends/common/*.cpp)
list(FILTER sources EXCLUDE REGEX "/src/(dispatch|linalg|fft|distributions|data/images|io/(npz|onnx|pytorch)|distributed/mpi)/")

kiln_add_library(core ${sources})
target_include_directories(kiln_core PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  PRIVATE ${PROJECT_SOURCE_DIR}/backends)
target_link_libraries(kiln_core PRIVATE ZLIB::ZLIB ${CMAKE_DL_LIBS})
set_property(SOURCE runtime/tuning/tuner.cpp PROPERTY COMPILE_DEFINITIONS KILN_VERSION="${PROJECT_VERSION}")

# It is headers only, so an application does not need it.
target_include_directories(kiln_core SYSTEM PRIVATE
  $<TARGET_PROPERTY:nlohmann_json::nlohmann_json,INTERFACE_INCLUDE_DIRECTORIES>)
