if(NOT TARGET kiln::distributed)
  return()
endif()

# Every rank of a job runs all of these tests.
add_executable(kiln_mpi_tests collectives_test.cpp fabric_test.cpp gradients_test.cpp main.cpp training_test.cpp
  ../support/array.cpp ../support/checks.cpp)
function(kiln_configure_job target)
  kiln_configure_target(${target})
  target_compile_options(${target} PRIVATE -O0)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${target} PRIVATE kiln::distributed GTest::gtest fmt::fmt MPI::MPI_CXX)
endfunction()
kiln_configure_job(kiln_mpi_tests)
target_precompile_headers(kiln_mpi_tests PRIVATE <gtest/gtest.h> <kiln/kiln.hpp>)

# More ranks than cores must yield to each other, and a container's user is often root.
set(environment OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
  PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe OMPI_MCA_hwloc_base_binding_policy=none
  "ASAN_OPTIONS=detect_leaks=0")
function(kiln_add_job name ranks device)
  add_test(NAME ${name} COMMAND ${MPIEXEC_EXECUTABLE} -n ${ranks} $<TARGET_FILE:kiln_mpi_tests> --gtest_brief=1 ${ARGN})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "${environment};KILN_DEVICE=${device}" SKIP_RETURN_CODE 77)
endfunction()
kiln_add_job(mpi_2_ranks 2 cpu)
kiln_add_job(mpi_3_ranks 3 cpu)
kiln_add_job(mpi_cuda 2 cuda)
kiln_add_job(mpi_vulkan 2 vulkan --gtest_filter=-Training.*:Collectives.Take*)

if(NOT TARGET kiln_command_line)
  return()
endif()
add_executable(kiln_mpi_job job.cpp)
kiln_configure_job(kiln_mpi_job)
target_link_libraries(kiln_mpi_job PRIVATE kiln_command_line)
add_test(NAME mpi_faults
  COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/faults.sh ${MPIEXEC_EXECUTABLE} $<TARGET_FILE:kiln_mpi_job>)
set_tests_properties(mpi_faults PROPERTIES ENVIRONMENT "${environment};KILN_DEVICE=cpu")
