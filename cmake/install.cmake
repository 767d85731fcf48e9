# The package that find_package(kiln CONFIG) finds. It holds no absolute path, so it can be moved.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(libraries kiln_kiln kiln_core kiln_cpu kiln_images kiln_npz)
set(header_folders include/ backends/cpu/include/)
foreach(backend IN LISTS gpu_backends)
  list(APPEND libraries kiln_${backend})
  list(APPEND header_folders backends/${backend}/include/)
endforeach()

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/kiln)
# A file of its own, so that only an application that asks for it needs MPI.
if(TARGET kiln::distributed)
  install(TARGETS kiln_distributed EXPORT kiln-distributed)
  install(EXPORT kiln-distributed NAMESPACE kiln:: DESTINATION ${package_folder})
endif()

install(TARGETS ${libraries} EXPORT kiln-targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ${header_folders} TYPE INCLUDE FILES_MATCHING PATTERN *.hpp PATTERN *.inc)
install(FILES LICENSE TYPE DOC)
if(TARGET kiln-info)
  file(RELATIVE_PATH libraries_from_tools ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  if(BUILD_SHARED_LIBS)
    set_property(TARGET kiln-info kiln-onnx APPEND PROPERTY INSTALL_RPATH $ORIGIN/${libraries_from_tools})
  endif()
  install(TARGETS kiln-info kiln-onnx)
endif()

write_basic_package_version_file(kiln-config-version.cmake COMPATIBILITY SameMinorVersion)
install(EXPORT kiln-targets NAMESPACE kiln:: DESTINATION ${package_folder})
set(links_glslang OFF)
if(TARGET kiln::vulkan AND NOT BUILD_SHARED_LIBS)
  set(links_glslang ON)
endif()
configure_file(cmake/kiln-config.cmake.in kiln-config.cmake @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/kiln-config.cmake ${PROJECT_BINARY_DIR}/kiln-config-version.cmake
  cmake/kiln-decoders.cmake cmake/kiln-libzip.cmake cmake/kiln-optional.cmake DESTINATION ${package_folder})

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME kiln-${PROJECT_VERSION}-${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR})
  include(CPack)
endif()
