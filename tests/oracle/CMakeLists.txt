add_executable(kiln_oracle main.cpp)
kiln_configure_target(kiln_oracle)
target_link_libraries(kiln_oracle PRIVATE kiln_command_line kiln_example_models)

target_sources(kiln_tests PRIVATE tokenizer_test.cpp)
target_link_libraries(kiln_tests PRIVATE kiln_example_models)

add_test(NAME gpt2_example COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/examples.sh gpt2 ${PROJECT_BINARY_DIR})
add_test(NAME llama_example COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/examples.sh llama ${PROJECT_BINARY_DIR})
if(KILN_STB_INCLUDE_DIR)
  add_test(NAME resnet_example COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/examples.sh resnet ${PROJECT_BINARY_DIR})
endif()
