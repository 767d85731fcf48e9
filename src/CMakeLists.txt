# Every layer but dispatch, which needs the backends and so belongs to kiln::kiln.
file(GLOB sources CONFIGURE_DEPENDS */*.cpp)
list(FILTER sources EXCLUDE REGEX "/dispatch/[^/]*$")

kiln_add_library(core ${sources})
target_include_directories(kiln_core PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(kiln_core PRIVATE ZLIB::ZLIB ${CMAKE_DL_LIBS})
set_property(SOURCE runtime/tuner.cpp PROPERTY COMPILE_DEFINITIONS KILN_VERSION="${PROJECT_VERSION}")

# These two are headers only, so an application needs neither.
target_include_directories(kiln_core SYSTEM PRIVATE
  $<TARGET_PROPERTY:nlohmann_json::nlohmann_json,INTERFACE_INCLUDE_DIRECTORIES>)
if(KILN_STB_INCLUDE_DIR)
  # Always optimized: after fmt's headers, g++ 12 cannot compile stb's intrinsics otherwise.
  set_source_files_properties(data/image.cpp PROPERTIES COMPILE_DEFINITIONS KILN_WITH_STB
    COMPILE_OPTIONS "-isystem;${KILN_STB_INCLUDE_DIR};-Wno-unused-function;-O2" SKIP_PRECOMPILE_HEADERS ON)
else()
  message(STATUS "Kiln: no images, as stb_image.h was not found (set KILN_STB_INCLUDE_DIR)")
endif()
