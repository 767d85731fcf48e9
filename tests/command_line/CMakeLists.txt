if(TARGET kiln_command_line)
  target_sources(kiln_tests PRIVATE options_test.cpp)
  target_link_libraries(kiln_tests PRIVATE kiln_command_line)
endif()
