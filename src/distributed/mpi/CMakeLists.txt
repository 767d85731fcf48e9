kiln_optional_part(KILN_MPI kiln::distributed)

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI 3 QUIET COMPONENTS CXX GLOBAL)
if(NOT MPI_CXX_FOUND)
  kiln_go_without(KILN_MPI kiln::distributed "MPI was not found")
endif()

include(CheckCXXSymbolExists)
set(CMAKE_REQUIRED_LIBRARIES MPI::MPI_CXX)
check_cxx_symbol_exists(OPEN_MPI mpi.h KILN_HAS_OPEN_MPI)
if(NOT KILN_HAS_OPEN_MPI)
  kiln_go_without(KILN_MPI kiln::distributed "the MPI that was found is not Open MPI")
endif()

kiln_add_library(distributed init.cpp mpi_link.cpp process.cpp progress.cpp)
target_link_libraries(kiln_distributed PUBLIC kiln::kiln PRIVATE MPI::MPI_CXX)
