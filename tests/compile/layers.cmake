# Checks that each layer includes only itself and earlier ones, and that public headers include nothing but
# each other and the standard library, and leave no macro but KILN_MODULE, and that fork waits for every lock.
# ROOT is the project's folder.
cmake_minimum_required(VERSION 3.25)

set(layers core ir kernel ops runtime tensor fusion autodiff capture dispatch nn optim data io distributed train)

file(GLOB_RECURSE files RELATIVE ${ROOT} ${ROOT}/include/*.hpp ${ROOT}/src/*.[ch]pp ${ROOT}/backends/*.[ch]pp)
if(NOT files)
  message(FATAL_ERROR "no sources in '${ROOT}'")
endif()

foreach(file IN LISTS files)
  set(own_rank "")
  if(file MATCHES "^(include/kiln|src)/([a-z]+)/")
    list(FIND layers ${CMAKE_MATCH_2} own_rank)
    if(own_rank EQUAL -1)
      message(SEND_ERROR "${file} is in no known layer")
    endif()
  elseif(file MATCHES "^backends/")
    # A backend sits under autodiff, and registers its own fusions.
    list(FIND layers fusion own_rank)
  endif()

  if(file MATCHES "(^|/)include/")
    file(READ ${ROOT}/${file} text)
    string(REGEX MATCHALL "#define [A-Za-z0-9_]+" definitions "${text}")
    list(REMOVE_ITEM definitions "#define KILN_MODULE")
    foreach(definition IN LISTS definitions)
      string(REPLACE "#define" "#undef" removal ${definition})
      if(NOT text MATCHES "${removal}\n")
        message(SEND_ERROR "${file} is public, but leaves ${definition}")
      endif()
    endforeach()
  endif()

  # These own threads, whose locks a child of fork never takes, or implement the waiting.
  if(NOT file MATCHES "^(src/core/fork|src/data/loader|src/distributed/mpi/|backends/cpu/thread_pool)")
    file(STRINGS ${ROOT}/${file} locks REGEX "std::(recursive_|shared_)?mutex>? [a-z_]*mutex")
    if(locks)
      message(SEND_ERROR "${file} has a lock that fork does not wait for; use Mutex from core/fork.hpp")
    endif()
  endif()

  file(STRINGS ${ROOT}/${file} includes REGEX "^#include ")
  foreach(line IN LISTS includes)
    if(file MATCHES "(^|/)include/" AND NOT line MATCHES "^#include (<[a-z_]+>|\"kiln/)")
      message(SEND_ERROR "${file} is public, but has ${line}")
    endif()
    if(NOT own_rank STREQUAL "" AND line MATCHES "^#include \"(kiln/)?([a-z]+)/")
      list(FIND layers ${CMAKE_MATCH_2} rank)
      if(rank GREATER own_rank)
        message(SEND_ERROR "${file} includes a later layer: ${line}")
      endif()
    endif()
  endforeach()
endforeach()
