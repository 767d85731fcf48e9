add_test(NAME layers
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -P ${CMAKE_CURRENT_SOURCE_DIR}/layers.cmake)

# Passes if the compiler refuses one mistake with the expected words: see refuse.cmake.
function(kiln_must_not_compile mistake message)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "SOURCE;MOST_CHARACTERS" "")
  if(NOT arg_SOURCE)
    set(arg_SOURCE mistakes.cpp)
  endif()
  string(TOUPPER ${mistake} macro)
  add_test(NAME refuses_${mistake}
    COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DCOMPILER=${CMAKE_CXX_COMPILER} -DSOURCE=${arg_SOURCE}
      -DMACRO=${macro} -DMESSAGE=${message} -DMOST_CHARACTERS=${arg_MOST_CHARACTERS}
      -P ${CMAKE_CURRENT_SOURCE_DIR}/refuse.cmake)
endfunction()

set(partial SOURCE partial_backends.cpp MOST_CHARACTERS 2500)
kiln_must_not_compile(backend_without_equality "needs: a type Device" ${partial})
kiln_must_not_compile(backend_without_handle "needs: a type Handle" ${partial})
foreach(function default_device name upload download sync run make_driver devices info)
  kiln_must_not_compile(backend_without_${function} "needs: static [^ ]+ ${function}[(]" ${partial})
endforeach()

kiln_must_not_compile(gradient_without_autodiff "require_grad")
kiln_must_not_compile(assignment_to_a_view "discards qualifiers|overloaded .=.")
kiln_must_not_compile(store_to_an_input "deleted")
kiln_must_not_compile(assignment_to_a_loaded_value "discards qualifiers|overloaded .=.|no match")
kiln_must_not_compile(mixed_backends "operator\\+|invalid operands")

# Without a mistake the files must compile, or the tests above would prove nothing.
add_library(kiln_no_mistakes OBJECT mistakes.cpp partial_backends.cpp)
kiln_configure_target(kiln_no_mistakes)
target_link_libraries(kiln_no_mistakes PRIVATE kiln::cpu)
add_dependencies(kiln_tests kiln_no_mistakes)
