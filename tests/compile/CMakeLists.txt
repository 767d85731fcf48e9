add_test(NAME layers
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -P ${CMAKE_CURRENT_SOURCE_DIR}/layers.cmake)

# Passes if the compiler refuses one mistake in mistakes.cpp with the expected words.
function(kiln_must_not_compile mistake message)
  string(TOUPPER ${mistake} macro)
  add_test(NAME refuses_${mistake}
    COMMAND ${CMAKE_CXX_COMPILER} -std=c++20 -fsyntax-only -D${macro} -I${PROJECT_SOURCE_DIR}/include
      -I${PROJECT_SOURCE_DIR}/backends/cpu/include ${CMAKE_CURRENT_SOURCE_DIR}/mistakes.cpp)
  set_tests_properties(refuses_${mistake} PROPERTIES PASS_REGULAR_EXPRESSION "error: [^\n]*(${message})")
endfunction()

kiln_must_not_compile(backend_without_sync "B must satisfy kiln::Backend")
kiln_must_not_compile(gradient_without_autodiff "require_grad")
kiln_must_not_compile(mixed_backends "operator\\+|invalid operands")

# Without a mistake the file must compile, or the tests above would prove nothing.
add_library(kiln_no_mistakes OBJECT mistakes.cpp)
kiln_configure_target(kiln_no_mistakes)
target_link_libraries(kiln_no_mistakes PRIVATE kiln::cpu)
add_dependencies(kiln_tests kiln_no_mistakes)
