# kiln::images. A format whose decoder is missing is left out, and a file of it is an error at run time.

include(${PROJECT_SOURCE_DIR}/cmake/kiln-decoders.cmake)
option(KILN_IMAGES "Use the image decoders that are installed" ON)
set(formats "")
if(KILN_IMAGES)
  kiln_find_decoders(formats JPEG PNG WEBP TIFF GIF)
else()
  message(STATUS "Kiln: no images but PPM and PGM, as KILN_IMAGES is off")
endif()

kiln_add_library(images read_image.cpp image_folder.cpp orientation.cpp pnm.cpp)
target_link_libraries(kiln_images PUBLIC kiln::core PRIVATE ZLIB::ZLIB)

set(decoders "")
foreach(format JPEG PNG WEBP TIFF GIF)
  if(format IN_LIST formats)
    # An application that loads no images links even where the decoders are missing.
    list(APPEND decoders $<TARGET_NAME_IF_EXISTS:${kiln_decoder_${format}}>)
  elseif(KILN_IMAGES)
    message(STATUS "Kiln: no ${format} images, as ${kiln_decoder_name_${format}} was not found")
  endif()
endforeach()
# With --as-needed, an application that reads no images does not load the decoders at startup.
target_link_libraries(kiln_images PRIVATE -Wl,--push-state,--as-needed ${decoders} -Wl,--pop-state)
set(linked_image_formats ${formats} PARENT_SCOPE)

if(KILN_IMAGES AND KILN_STB_INCLUDE_DIR)
  list(APPEND formats BMP)
  set_source_files_properties(bmp.cpp PROPERTIES COMPILE_OPTIONS "-isystem;${KILN_STB_INCLUDE_DIR};-Wno-unused-function")
elseif(KILN_IMAGES)
  message(STATUS "Kiln: no BMP images, as stb_image.h was not found (set KILN_STB_INCLUDE_DIR)")
endif()

foreach(format IN LISTS formats)
  string(TOLOWER ${format}.cpp source)
  target_sources(kiln_images PRIVATE ${source})
  set_property(SOURCE read_image.cpp APPEND PROPERTY COMPILE_DEFINITIONS KILN_WITH_${format})
endforeach()
set(image_formats ${formats} PARENT_SCOPE)
