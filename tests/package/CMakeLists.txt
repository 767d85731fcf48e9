kiln_add_unbuilt_sources(kiln_package_application application/arrays.cpp application/main.cpp application/pictures.cpp
  application/ranks.cpp)
target_link_libraries(kiln_package_application PRIVATE kiln::kiln)
target_compile_definitions(kiln_package_application PRIVATE INHERITED_FLAGS="")

if(KILN_INSTALL AND PROJECT_IS_TOP_LEVEL AND NOT CMAKE_CROSSCOMPILING)
  add_test(NAME package COMMAND ${CMAKE_COMMAND}
    -Dkiln_source=${PROJECT_SOURCE_DIR}
    -Dkiln_build=${PROJECT_BINARY_DIR}
    -Dscratch=${CMAKE_CURRENT_BINARY_DIR}/scratch
    -Dconfig=$<CONFIG>
    -Dgenerator=${CMAKE_GENERATOR}
    -Dcompiler=${CMAKE_CXX_COMPILER}
    -Dhas_mpi=$<TARGET_EXISTS:kiln::distributed>
    -Dhas_npz=$<TARGET_EXISTS:kiln::libzip>
    -Dhas_tools=$<TARGET_EXISTS:kiln-info>
    -Dflags=${CMAKE_CXX_FLAGS}
    "-Ddependencies=${CMAKE_PREFIX_PATH}"
    -P ${CMAKE_CURRENT_SOURCE_DIR}/install_and_use.cmake)
endif()

# It only configures, since building would compile all of Kiln again.
if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_CROSSCOMPILING)
  add_test(NAME subdirectory COMMAND ${CMAKE_COMMAND} --fresh -G ${CMAKE_GENERATOR}
    -S ${CMAKE_CURRENT_SOURCE_DIR}/including -B ${CMAKE_CURRENT_BINARY_DIR}/including
    -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER} "-DCMAKE_PREFIX_PATH=${CMAKE_PREFIX_PATH}")
  # Without their libraries, the formats are turned off.
  add_test(NAME subdirectory_without_decoders COMMAND ${CMAKE_COMMAND} --fresh -G ${CMAKE_GENERATOR}
    -S ${CMAKE_CURRENT_SOURCE_DIR}/including -B ${CMAKE_CURRENT_BINARY_DIR}/without_decoders
    -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER} "-DCMAKE_PREFIX_PATH=${CMAKE_PREFIX_PATH}"
    -DCMAKE_DISABLE_FIND_PACKAGE_WebP=ON -DCMAKE_DISABLE_FIND_PACKAGE_TIFF=ON -DCMAKE_DISABLE_FIND_PACKAGE_libzip=ON)
  set_tests_properties(subdirectory_without_decoders
    PROPERTIES PASS_REGULAR_EXPRESSION "no WEBP images.*no TIFF images.*no npz or PyTorch files.*Build files have been written")
  add_test(NAME subdirectory_with_half_of_glslang COMMAND ${CMAKE_COMMAND} --fresh -G ${CMAKE_GENERATOR}
    -S ${CMAKE_CURRENT_SOURCE_DIR}/including -B ${CMAKE_CURRENT_BINARY_DIR}/half_of_glslang
    -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER} "-DCMAKE_PREFIX_PATH=${CMAKE_PREFIX_PATH}"
    -Dglslang_DIR=${CMAKE_CURRENT_SOURCE_DIR}/half_installed)
  set_tests_properties(subdirectory_with_half_of_glslang PROPERTIES PASS_REGULAR_EXPRESSION
    "/nowhere/glslangValidator is missing.*without the Vulkan backend.*Build files have been written")
  add_test(NAME configure_without_cli11 COMMAND ${CMAKE_COMMAND} --fresh -G ${CMAKE_GENERATOR}
    -S ${PROJECT_SOURCE_DIR} -B ${CMAKE_CURRENT_BINARY_DIR}/without_cli11
    -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER} "-DCMAKE_PREFIX_PATH=${CMAKE_PREFIX_PATH}"
    -DCMAKE_DISABLE_FIND_PACKAGE_CLI11=ON)
  set_tests_properties(configure_without_cli11
    PROPERTIES PASS_REGULAR_EXPRESSION "as CLI11 was not found.*Build files have been written")
endif()
