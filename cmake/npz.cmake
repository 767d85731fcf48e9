# kiln::npz is a library of its own, so that only a program that uses npz or PyTorch files needs libzip.

include(${CMAKE_CURRENT_LIST_DIR}/kiln-libzip.cmake)
kiln_find_libzip()

file(GLOB npz_sources CONFIGURE_DEPENDS src/io/npz/*.cpp src/io/pytorch/*.cpp)
kiln_add_library(npz ${npz_sources})
target_link_libraries(kiln_npz PUBLIC kiln::core PRIVATE ZLIB::ZLIB)
if(TARGET kiln::libzip)
  set(links_libzip ON)
  target_compile_definitions(kiln_npz PRIVATE KILN_WITH_LIBZIP)
  # Another program links where libzip is missing, and does not load it where it is installed. CMake drops
  # repeated flags, so these are spelled differently from those of kiln::images.
  target_link_libraries(kiln_npz PRIVATE
    -Wl,-push-state,-as-needed $<TARGET_NAME_IF_EXISTS:kiln::libzip> -Wl,-pop-state)
else()
  set(links_libzip OFF)
  message(STATUS "Kiln: no npz or PyTorch files, as libzip 1.6 or later was not found")
endif()
