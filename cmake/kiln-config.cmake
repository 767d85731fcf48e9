# Defines kiln::kiln, which is everything, and its parts kiln::core, kiln::cpu and, if it was built, kiln::cuda.
# A part can be asked for as a component: find_package(kiln CONFIG REQUIRED COMPONENTS cuda).
# No CUDA toolkit is needed to link, since its libraries are opened at run time.

include(CMakeFindDependencyMacro)
find_dependency(Threads)
find_dependency(fmt CONFIG)
find_dependency(ZLIB)

include("${CMAKE_CURRENT_LIST_DIR}/kiln-targets.cmake")

foreach(_kiln_component IN LISTS kiln_FIND_COMPONENTS)
  if(TARGET kiln::${_kiln_component})
    set(kiln_${_kiln_component}_FOUND TRUE)
  else()
    set(kiln_${_kiln_component}_FOUND FALSE)
    if(kiln_FIND_REQUIRED_${_kiln_component})
      set(kiln_FOUND FALSE)
      set(kiln_NOT_FOUND_MESSAGE "this Kiln was built without the component '${_kiln_component}'")
    endif()
  endif()
endforeach()
unset(_kiln_component)
