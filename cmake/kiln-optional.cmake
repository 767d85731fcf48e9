# Finds optional packages, for Kiln's build and for its package.

# Sets `result` to a file that the package's configuration names and that is missing, if there is one. Loading such
# a configuration is a fatal error even under QUIET, so another process tries it first.
function(kiln_missing_file_of package result)
  set(${result} "" PARENT_SCOPE)
  if(KILN_WHOLE_${package} AND KILN_WHOLE_${package} STREQUAL "${${package}_DIR}")
    return()
  endif()
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles/kiln-probe-${package})
  set(settings "")
  foreach(name CMAKE_CXX_COMPILER CMAKE_MAKE_PROGRAM CMAKE_TOOLCHAIN_FILE CMAKE_SYSROOT CMAKE_PREFIX_PATH
      CMAKE_FIND_ROOT_PATH VCPKG_INSTALLED_DIR VCPKG_TARGET_TRIPLET ${package}_DIR ${package}_ROOT)
    if(${name})
      string(APPEND settings "set(${name} [==[${${name}}]==] CACHE STRING \"\")\n")
    endif()
  endforeach()
  file(WRITE ${folder}/CMakeLists.txt "cmake_minimum_required(VERSION 3.25)\n${settings}"
    "set(CMAKE_CXX_COMPILER_WORKS ON)\nproject(probe LANGUAGES CXX)\nfind_package(Threads)\n"
    "find_package(${package} CONFIG QUIET)\nmessage(STATUS \"whole: \${${package}_DIR}\")\n")
  execute_process(COMMAND ${CMAKE_COMMAND} --fresh -G ${CMAKE_GENERATOR} -S ${folder} -B ${folder}/build
    OUTPUT_VARIABLE output ERROR_VARIABLE errors)
  if(errors MATCHES "references[ \n]+the[ \n]+file[ \n]+\"([^\"]+)\"|File or directory[ \n]+([^ \n]+)")
    set(${result} "${CMAKE_MATCH_1}${CMAKE_MATCH_2}" PARENT_SCOPE)
  elseif(output MATCHES "whole: ([^\n]+)")
    set(KILN_WHOLE_${package} "${CMAKE_MATCH_1}" CACHE INTERNAL "")
  endif()
endfunction()

# As find_package(CONFIG QUIET GLOBAL), except that a package that is half installed is not found.
macro(kiln_find_optional_package package)
  kiln_missing_file_of(${package} _kiln_missing)
  if(_kiln_missing)
    message(STATUS "Kiln: ${package} is half installed, as ${_kiln_missing} is missing")
    set(${package}_FOUND FALSE)
  else()
    find_package(${package} ${ARGN} CONFIG QUIET GLOBAL)
  endif()
  unset(_kiln_missing)
endmacro()

# Defines glslang's targets from its libraries alone, which are all that an application needs of it.
function(kiln_find_glslang_libraries)
  set(libraries "")
  foreach(name glslang-default-resource-limits SPIRV glslang MachineIndependent OGLCompiler OSDependent
      GenericCodeGen SPIRV-Tools-opt SPIRV-Tools)
    find_library(KILN_${name}_LIBRARY ${name})
    mark_as_advanced(KILN_${name}_LIBRARY)
    if(KILN_${name}_LIBRARY)
      list(APPEND libraries ${KILN_${name}_LIBRARY})
    endif()
  endforeach()
  if(KILN_glslang_LIBRARY AND KILN_glslang-default-resource-limits_LIBRARY)
    foreach(name glslang SPIRV glslang-default-resource-limits)
      add_library(glslang::${name} INTERFACE IMPORTED GLOBAL)
      target_link_libraries(glslang::${name} INTERFACE ${libraries})
    endforeach()
  endif()
endfunction()
