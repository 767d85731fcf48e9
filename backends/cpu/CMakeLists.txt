find_package(Eigen3 REQUIRED NO_MODULE)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/kernels/[^/]*$")
kiln_add_library(cpu ${sources})
target_include_directories(kiln_cpu
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  PRIVATE ${PROJECT_SOURCE_DIR}/backends)
target_link_libraries(kiln_cpu PUBLIC kiln::core)

# An application may use another Eigen, or this one with other flags, so Kiln's has a namespace of its own.
file(GLOB linalg_sources CONFIGURE_DEPENDS linalg/*.cpp)
target_include_directories(kiln_cpu SYSTEM PRIVATE $<TARGET_PROPERTY:Eigen3::Eigen,INTERFACE_INCLUDE_DIRECTORIES>)
set_source_files_properties(${linalg_sources} PROPERTIES SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS "-O2;-fopenmp-simd"
  COMPILE_DEFINITIONS "Eigen=Eigen_kiln;EIGEN_DONT_PARALLELIZE;EIGEN_NO_DEBUG;EIGEN_NO_IO")

file(GLOB line_sources CONFIGURE_DEPENDS lines/*.cpp)
set_source_files_properties(${line_sources} PROPERTIES SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS -fopenmp-simd)

# The sources in kernels/ are compiled once for each instruction set.
set(known_isas baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  list(APPEND known_isas avx2 avx512)
endif()
set(avx2_options -mavx2 -mfma -mf16c)
set(avx512_options ${avx2_options} -mavx512f -mavx512dq -mavx512bw -mavx512vl -mprefer-vector-width=512)

set(KILN_CPU_ISAS "${known_isas}" CACHE STRING
  "The instruction sets that the CPU kernels are built for, or native for the widest that this processor has")
set(isas ${KILN_CPU_ISAS})
if(isas STREQUAL "native")
  include(${PROJECT_SOURCE_DIR}/cmake/native_isa.cmake)
  kiln_native_isa(isas)
endif()
foreach(isa IN LISTS isas)
  if(NOT isa MATCHES "^(baseline|avx2|avx512)$")
    message(FATAL_ERROR "KILN_CPU_ISAS: expected native, or any of baseline, avx2 and avx512, got '${isa}'")
  elseif(NOT isa IN_LIST known_isas)
    message(STATUS "Kiln: ${CMAKE_SYSTEM_PROCESSOR} has no ${isa}; building the baseline CPU kernels")
    set(isas baseline)
  endif()
endforeach()
if(NOT isas)
  message(FATAL_ERROR "KILN_CPU_ISAS: expected at least one of ${known_isas}")
endif()

# CMAKE_LINKER may be an lld that cannot dissolve section groups.
get_filename_component(linker_folder "${CMAKE_LINKER}" DIRECTORY)
find_program(KILN_PARTIAL_LINKER NAMES ${_CMAKE_TOOLCHAIN_PREFIX}ld.bfd ${CMAKE_LINKER}
  HINTS ${linker_folder} REQUIRED)
mark_as_advanced(KILN_PARTIAL_LINKER)

if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # Sealing, below, cannot make unique symbols local. The option goes through a specs file because clang-tidy
  # and clangd refuse a command line that has it.
  set(specs ${CMAKE_CURRENT_BINARY_DIR}/no_unique_symbols.specs)
  file(CONFIGURE OUTPUT ${specs} CONTENT "*cc1plus:\n+ -fno-gnu-unique\n")
  set(compiler_options -specs=${specs})
else()
  # Sealing would break the table of globals that AddressSanitizer otherwise shares between objects.
  # A loop that calls the C library stays scalar, which is no cause for a warning.
  set(compiler_options -fno-sanitize-address-globals-dead-stripping -Wno-pass-failed)
endif()

file(GLOB kernel_sources CONFIGURE_DEPENDS kernels/*.cpp)
set_property(SOURCE kernels/products.cpp kernels/weights.cpp kernels/groups.cpp kernels/fourier.cpp
  kernels/resampling.cpp kernels/factors.cpp kernels/direct_products.cpp PROPERTY COMPILE_OPTIONS -ffp-contract=fast)
foreach(isa IN LISTS isas)
  set(objects kiln_cpu_${isa})
  set(entry kiln_cpu_kernels_${isa})
  add_library(${objects} OBJECT ${kernel_sources})
  kiln_configure_target(${objects})
  set_target_properties(${objects} PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
  target_include_directories(${objects} PRIVATE
    ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/backends)
  target_link_libraries(${objects} PRIVATE Eigen3::Eigen)
  target_compile_definitions(${objects} PRIVATE
    KILN_CPU_ENTRY=${entry} Eigen=Eigen_${isa} EIGEN_DONT_PARALLELIZE EIGEN_NO_DEBUG EIGEN_NO_IO)
  # Without contraction, a vector loop and its scalar tail round alike.
  target_compile_options(${objects} PRIVATE ${${isa}_options}
    -O3 -fno-lto -fopenmp-simd -fwrapv -fno-strict-aliasing
    -fno-fast-math -ffp-contract=off -fno-math-errno -fno-trapping-math
    ${compiler_options} -Wno-unused-command-line-argument)

  # The final link keeps one copy of each inline function, and might pick one with wide instructions for
  # code that runs everywhere. So the objects become one, in which only the entry point is global.
  set(sealed ${CMAKE_CURRENT_BINARY_DIR}/${objects}${CMAKE_CXX_OUTPUT_EXTENSION})
  add_custom_command(OUTPUT ${sealed}
    COMMAND ${KILN_PARTIAL_LINKER} -r --force-group-allocation -o ${sealed} $<TARGET_OBJECTS:${objects}>
    COMMAND ${CMAKE_OBJCOPY} --keep-global-symbol=${entry} ${sealed}
    DEPENDS ${objects} $<TARGET_OBJECTS:${objects}>
    COMMENT "Sealing the ${isa} CPU kernels"
    COMMAND_EXPAND_LISTS VERBATIM)
  target_sources(kiln_cpu PRIVATE ${sealed})
  string(TOUPPER ${isa} upper_isa)
  set_property(SOURCE isa.cpp APPEND PROPERTY COMPILE_DEFINITIONS KILN_CPU_HAS_${upper_isa})
endforeach()
