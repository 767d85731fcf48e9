if(NOT TARGET kiln_command_line)
  return()
endif()

add_executable(kiln_stress main.cpp)
kiln_configure_target(kiln_stress)
target_compile_options(kiln_stress PRIVATE -O0)
target_link_libraries(kiln_stress PRIVATE kiln_command_line)

foreach(device cpu cuda vulkan)
  add_test(NAME stress_${device} COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/run.sh $<TARGET_FILE:kiln_stress>)
  set_tests_properties(stress_${device} PROPERTIES SKIP_RETURN_CODE 77
    ENVIRONMENT "KILN_DEVICE=${device};GALLIVM_PERF=nopt")
endforeach()
