target_sources(kiln_example_models PRIVATE ${CMAKE_CURRENT_LIST_DIR}/tokenizer.cpp)
