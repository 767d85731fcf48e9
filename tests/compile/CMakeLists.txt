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
add_library(kiln_no_mistakes OBJECT mistakes.cpp partial_backends.cpp signatures.cpp)
kiln_configure_target(kiln_no_mistakes)
target_link_libraries(kiln_no_mistakes PRIVATE kiln::cpu)
add_dependencies(kiln_tests kiln_no_mistakes)

# Each public header compiles alone, with the project's warnings.
set(header_folders include backends/cpu/include)
foreach(backend IN LISTS gpu_backends)
  list(APPEND header_folders backends/${backend}/include)
endforeach()
add_library(kiln_headers_alone OBJECT)
kiln_configure_target(kiln_headers_alone)
target_compile_options(kiln_headers_alone PRIVATE -O0)
target_link_libraries(kiln_headers_alone PRIVATE kiln::kiln)
foreach(folder IN LISTS header_folders)
  file(GLOB_RECURSE headers CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/${folder} ${PROJECT_SOURCE_DIR}/${folder}/*.hpp)
  foreach(header IN LISTS headers)
    file(CONFIGURE OUTPUT alone/${header}.cpp CONTENT "#include <${header}>\n")
    target_sources(kiln_headers_alone PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/alone/${header}.cpp)
  endforeach()
endforeach()
