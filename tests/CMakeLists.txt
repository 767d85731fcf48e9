find_package(GTest CONFIG REQUIRED)

# One binary holds every test that runs, so that it can be copied to a machine with a GPU.
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*.cpp)
list(FILTER sources EXCLUDE REGEX "^(bdh|cases|command_line|compile|docs|fuzz|mpi|oracle|package|stress)/")
foreach(backend cuda vulkan)
  if(NOT TARGET kiln::${backend})
    list(FILTER sources EXCLUDE REGEX "^${backend}/")
  endif()
endforeach()

if(NOT KILN_PROTOZERO_INCLUDE_DIR)
  list(FILTER sources EXCLUDE REGEX "^onnx/")
endif()
if(NOT TARGET kiln::libzip)
  list(REMOVE_ITEM sources io/pytorch_test.cpp)
endif()

# The example of an outside backend takes the whole suite. It sees only public headers, and is optimized.
add_library(kiln_toy OBJECT ${PROJECT_SOURCE_DIR}/examples/custom_backend/toy.cpp)
kiln_configure_target(kiln_toy)
target_link_libraries(kiln_toy PRIVATE kiln::cpu)

add_executable(kiln_tests ${sources})
kiln_configure_target(kiln_tests)
# The time goes into compiling the tests, and into running the library.
target_compile_options(kiln_tests PRIVATE -O0)
target_precompile_headers(kiln_tests PRIVATE <gtest/gtest.h> <kiln/kiln.hpp>)
target_include_directories(kiln_tests PRIVATE
  ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/backends ${CMAKE_CURRENT_SOURCE_DIR})
find_package(ZLIB REQUIRED)
target_link_libraries(kiln_tests PRIVATE kiln_toy kiln::kiln GTest::gtest fmt::fmt Threads::Threads ZLIB::ZLIB
  nlohmann_json::nlohmann_json)
set_property(SOURCE autodiff/public_ops_test.cpp
  PROPERTY COMPILE_DEFINITIONS KILN_HEADERS="${PROJECT_SOURCE_DIR}/include/kiln")
set_property(SOURCE support/files.cpp PROPERTY COMPILE_DEFINITIONS KILN_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
if(CMAKE_CROSSCOMPILING_EMULATOR)
  set_property(SOURCE support/fresh_process.cpp PROPERTY COMPILE_DEFINITIONS KILN_IS_EMULATED)
endif()
list(JOIN image_formats " " formats)
set_property(SOURCE data/images_test.cpp PROPERTY COMPILE_DEFINITIONS KILN_IMAGE_FORMATS="PNM ${formats}")
set_property(SOURCE io/numpy_test.cpp io/safetensors_test.cpp
  PROPERTY COMPILE_DEFINITIONS KILN_HAS_NPZ=$<TARGET_EXISTS:kiln::libzip>)
if(KILN_PROTOZERO_INCLUDE_DIR)
  target_include_directories(kiln_tests SYSTEM PRIVATE ${KILN_PROTOZERO_INCLUDE_DIR})
endif()
if(TARGET kiln::cuda)
  target_compile_definitions(kiln_tests PRIVATE KILN_WITH_CUDA)
  target_include_directories(kiln_tests SYSTEM PRIVATE ${KILN_CUDA_INCLUDE_DIR})
endif()
if(TARGET kiln::vulkan)
  target_compile_definitions(kiln_tests PRIVATE KILN_WITH_VULKAN)
  target_include_directories(kiln_tests SYSTEM PRIVATE ${KILN_VULKAN_INCLUDE_DIR})
  set_property(SOURCE vulkan/interop_test.cpp vulkan/other_gpus_test.cpp
    PROPERTY COMPILE_OPTIONS -Wno-missing-field-initializers)
endif()

# A ctest test is a group of tests, since each process pays for a CUDA context and for its kernels. A group
# in which nothing ran shows as skipped.
function(kiln_add_test_group name filter)
  add_test(NAME ${name} COMMAND kiln_tests --gtest_brief=1 --gtest_filter=${filter} ${ARGN})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)
endfunction()

set(on_cpu "*/cpu:*/cpu_*")
set(on_general "*/general:*/general_*")
set(on_gpu "*/cuda:*/cuda_*:*OnGpu*")
kiln_add_test_group(units "-${on_cpu}:${on_general}:*/toy:${on_gpu}:*/vulkan*:*OnVulkan*")
kiln_add_test_group(cpu "${on_cpu}")
kiln_add_test_group(general "${on_general}")
kiln_add_test_group(toy "*/toy")
kiln_add_test_group(cuda "${on_gpu}")
kiln_add_test_group(generated_cuda "Fused.*/general:Capture.Trains*/general:EpiloguePlans.Each*:ProloguePlans.Each*" --compile-cuda)
if(CMAKE_CXX_FLAGS MATCHES "sanitize=thread")
  # In one process, lavapipe's kernels and the sanitizer's shadow of them outgrow 20 GB.
  foreach(shard RANGE 7)
    kiln_add_test_group(vulkan_${shard} "*/vulkan")
    set_property(TEST vulkan_${shard}
      PROPERTY ENVIRONMENT_MODIFICATION GTEST_TOTAL_SHARDS=set:8 GTEST_SHARD_INDEX=set:${shard})
    list(APPEND fused_vulkan vulkan_${shard})
  endforeach()
else()
  kiln_add_test_group(vulkan "*/vulkan")
  set(fused_vulkan vulkan)
endif()
kiln_add_test_group(vulkan_nofusion "*/vulkan_nofusion")
kiln_add_test_group(vulkan_limited "*/vulkan_limited")
kiln_add_test_group(vulkan_units "*OnVulkan*")

# The validation layer prints its findings. One deliberate mistake shows that it is on and would be heard.
find_file(KILN_VALIDATION_LAYER VkLayer_khronos_validation.json
  HINTS ENV VULKAN_SDK PATH_SUFFIXES share/vulkan/explicit_layer.d DOC "The Vulkan validation layer")
if(TARGET kiln::vulkan AND KILN_VALIDATION_LAYER)
  set(layer VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation)
  set(finding "Validation (Error|Warning|Performance Warning)")
  set_tests_properties(${fused_vulkan} vulkan_nofusion vulkan_limited vulkan_units
    PROPERTIES ENVIRONMENT ${layer} FAIL_REGULAR_EXPRESSION ${finding})
  kiln_add_test_group(vulkan_validation_is_on "*AMistakeForTheValidationLayer")
  set_tests_properties(vulkan_validation_is_on
    PROPERTIES ENVIRONMENT "${layer};KILN_PROVOKE_VALIDATION=1" PASS_REGULAR_EXPRESSION ${finding})
endif()

string(JOIN , features_that_gpus_may_lack shaderFloat64 shaderBufferInt64Atomics shaderSharedInt64Atomics
  shaderBufferFloat32AtomicAdd storageBuffer8BitAccess storageBuffer16BitAccess computeFullSubgroups
  subgroupSizeControl cooperativeMatrixKHR cooperativeMatrixNV shaderBFloat16CooperativeMatrix)

foreach(folder cases command_line compile docs fuzz mpi onnx/oracle package stress)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  endif()
endforeach()
