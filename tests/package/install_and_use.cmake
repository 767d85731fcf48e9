# Installs Kiln, moves the installation, then builds and runs an application against it.

function(run)
  cmake_parse_arguments(PARSE_ARGV 0 given "" "" "")
  execute_process(COMMAND ${given_UNPARSED_ARGUMENTS} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

file(REMOVE_RECURSE ${scratch})
run(${CMAKE_COMMAND} --install ${kiln_build} --config ${config} --prefix ${scratch}/installed)
file(RENAME ${scratch}/installed ${scratch}/moved)

file(GLOB_RECURSE package_files ${scratch}/moved/*.cmake)
foreach(file IN LISTS package_files)
  file(READ ${file} text)
  foreach(folder ${kiln_source} ${kiln_build})
    string(FIND "${text}" "${folder}/" position)
    if(NOT position EQUAL -1)
      message(FATAL_ERROR "${file} refers to ${folder}")
    endif()
  endforeach()
endforeach()

run(${CMAKE_CTEST_COMMAND} --build-and-test ${CMAKE_CURRENT_LIST_DIR}/application ${scratch}/application
  --build-generator ${generator}
  --build-options -DCMAKE_CXX_COMPILER=${compiler} -DCMAKE_CXX_FLAGS=${flags} -DHAS_MPI=${has_mpi}
                  "-DCMAKE_PREFIX_PATH=${scratch}/moved;${dependencies}"
  --test-command application)
file(REMOVE_RECURSE ${scratch})
