# Shows main.cpp the flags that it gets from Kiln and from Kiln's own dependencies.
set(options "$<JOIN:$<TARGET_PROPERTY:kiln::kiln,INTERFACE_COMPILE_OPTIONS>, >")
set(macros "$<JOIN:$<TARGET_PROPERTY:kiln::kiln,INTERFACE_COMPILE_DEFINITIONS>, >")
set_property(SOURCE ${CMAKE_CURRENT_LIST_DIR}/main.cpp
  PROPERTY COMPILE_DEFINITIONS "INHERITED_FLAGS=\"${options}${macros}\"")
