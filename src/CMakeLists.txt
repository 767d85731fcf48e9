# Every layer but dispatch, which needs the backends and so belongs to kiln::kiln.
file(GLOB sources CONFIGURE_DEPENDS */*.cpp)
list(FILTER sources EXCLUDE REGEX "/dispatch/[^/]*$")

kiln_add_library(core ${sources})
target_include_directories(kiln_core PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(kiln_core PRIVATE ZLIB::ZLIB ${CMAKE_DL_LIBS})
set_property(SOURCE runtime/tuner.cpp PROPERTY COMPILE_DEFINITIONS KILN_VERSION="${PROJECT_VERSION}")

# It is headers only, so an application does not need it.
target_include_directories(kiln_core SYSTEM PRIVATE
  $<TARGET_PROPERTY:nlohmann_json::nlohmann_json,INTERFACE_INCLUDE_DIRECTORIES>)
