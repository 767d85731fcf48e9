# Never built here: it gives the application's source a compile command, for clang-tidy and editors.
add_library(kiln_package_application OBJECT EXCLUDE_FROM_ALL application/main.cpp)
kiln_configure_target(kiln_package_application)
target_link_libraries(kiln_package_application PRIVATE kiln::kiln)
target_compile_definitions(kiln_package_application PRIVATE INHERITED_FLAGS="")

if(KILN_INSTALL)
  add_test(NAME package COMMAND ${CMAKE_COMMAND}
    -Dkiln_source=${PROJECT_SOURCE_DIR}
    -Dkiln_build=${PROJECT_BINARY_DIR}
    -Dscratch=${CMAKE_CURRENT_BINARY_DIR}/scratch
    -Dconfig=$<CONFIG>
    -Dgenerator=${CMAKE_GENERATOR}
    -Dcompiler=${CMAKE_CXX_COMPILER}
    -Dflags=${CMAKE_CXX_FLAGS}
    "-Ddependencies=${CMAKE_PREFIX_PATH}"
    -P ${CMAKE_CURRENT_SOURCE_DIR}/install_and_use.cmake)
endif()
