# Adds an example program from the sources that follow. Examples use the public API only.
function(kiln_add_example name)
  add_executable(${name} ${ARGN})
  kiln_configure_target(${name})
  target_link_libraries(${name} PRIVATE kiln::kiln)
endfunction()

kiln_add_example(fashion_mnist fashion_mnist/main.cpp)
kiln_add_example(custom_fusion custom_fusion/main.cpp)
kiln_add_example(custom_backend custom_backend/main.cpp custom_backend/toy.cpp)
if(KILN_BUILD_TESTS)
  add_test(NAME custom_backend_example COMMAND custom_backend)
  add_test(NAME custom_fusion_example COMMAND custom_fusion)
endif()
