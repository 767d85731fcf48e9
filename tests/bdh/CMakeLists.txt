target_sources(kiln_tests PRIVATE model_test.cpp settings_test.cpp)
target_link_libraries(kiln_tests PRIVATE kiln_bdh_settings)

add_test(NAME bdh_example COMMAND bash ${PROJECT_SOURCE_DIR}/tests/oracle/examples.sh bdh ${PROJECT_BINARY_DIR})
