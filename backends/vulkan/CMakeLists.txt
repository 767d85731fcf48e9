# Only Vulkan's headers are used: the loader is opened at run time. glslang is linked.

kiln_optional_part(KILN_VULKAN "the Vulkan backend")

find_path(KILN_VULKAN_INCLUDE_DIR vulkan/vulkan_core.h
  HINTS ENV VULKAN_SDK PATH_SUFFIXES include DOC "Vulkan's headers")
set(header_version 0)
if(EXISTS ${KILN_VULKAN_INCLUDE_DIR}/vulkan/vulkan_core.h)
  file(STRINGS ${KILN_VULKAN_INCLUDE_DIR}/vulkan/vulkan_core.h version_line REGEX "^#define VK_HEADER_VERSION ")
  string(REGEX MATCH "[0-9]+" header_version "${version_line}")
endif()
kiln_find_optional_package(glslang)
if(header_version LESS 239 OR NOT TARGET glslang::glslang-default-resource-limits)
  kiln_go_without(KILN_VULKAN "the Vulkan backend"
    "the headers of Vulkan 1.3.239 or later and glslang 12 or later were not both found")
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
kiln_add_library(vulkan ${sources})
target_include_directories(kiln_vulkan
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  PRIVATE ${PROJECT_SOURCE_DIR}/backends)
target_include_directories(kiln_vulkan SYSTEM PRIVATE ${KILN_VULKAN_INCLUDE_DIR})
# Vulkan's structs are meant to be left partly zero.
target_compile_options(kiln_vulkan PRIVATE -Wno-missing-field-initializers)
# glslang is built without the type information that this check of UBSan needs.
set_source_files_properties(compile/compiler.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=vptr SKIP_PRECOMPILE_HEADERS ON)
target_link_libraries(kiln_vulkan PUBLIC kiln::core
  PRIVATE glslang::glslang glslang::SPIRV glslang::glslang-default-resource-limits)

file(GLOB shaders CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} kernels/*.glsl kernels/*.comp)
kiln_embed_kernels(vulkan ${shaders})
message(STATUS "Kiln: Vulkan backend, with glslang ${glslang_VERSION}")
