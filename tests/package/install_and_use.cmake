# Packs Kiln into an archive, unpacks that elsewhere, then builds and runs an application against it.

function(run)
  cmake_parse_arguments(PARSE_ARGV 0 given "" "" "")
  execute_process(COMMAND ${given_UNPARSED_ARGUMENTS} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

file(REMOVE_RECURSE ${scratch})
run(${CMAKE_CPACK_COMMAND} --config ${kiln_build}/CPackConfig.cmake -C ${config} -B ${scratch}/packed
  -D CPACK_PACKAGE_FILE_NAME=moved)
file(ARCHIVE_EXTRACT INPUT ${scratch}/packed/moved.tar.gz DESTINATION ${scratch})
file(REMOVE_RECURSE ${scratch}/packed)

if(has_tools)
  execute_process(COMMAND ${CMAKE_COMMAND} -E env KILN_DEVICE=cpu KILN_CACHE_DIR=${scratch}/cache
    VK_DRIVER_FILES=${scratch}/none.json VK_ICD_FILENAMES=${scratch}/none.json ${scratch}/moved/bin/kiln-info
    OUTPUT_VARIABLE info COMMAND_ERROR_IS_FATAL ANY)
  if(NOT info MATCHES "default device cpu\n  caches +[^\n]*/cache\n.*\nvulkan\n  unavailable +[a-zK].*[(]in use[)]")
    message(FATAL_ERROR "kiln-info printed:\n${info}")
  endif()
endif()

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

# The second round only links again, against a glslang of which the libraries alone can be used.
foreach(glslang "" ${CMAKE_CURRENT_LIST_DIR}/half_installed)
  run(${CMAKE_CTEST_COMMAND} --build-and-test ${CMAKE_CURRENT_LIST_DIR}/application ${scratch}/application
    --build-generator ${generator} --build-noclean
    --build-options -DCMAKE_CXX_COMPILER=${compiler} -DCMAKE_CXX_FLAGS=${flags} -DHAS_MPI=${has_mpi} -DHAS_NPZ=${has_npz}
                    "-DCMAKE_PREFIX_PATH=${scratch}/moved;${dependencies}" -Dglslang_DIR=${glslang}
    --test-command application)
endforeach()

file(GLOB_RECURSE application ${scratch}/application/application)
file(STRINGS ${application} decoders REGEX "^lib(jpeg|png|webp|tiff|gif|zip)[a-z0-9]*[.]so")
if(decoders)
  message(FATAL_ERROR "An application that uses no images and no npz files needs ${decoders}")
endif()
file(REMOVE_RECURSE ${scratch})
