#pragma once

#include <cublas_v2.h>
#include <cusolverDn.h>

#include <string_view>
#include <type_traits>

#include "core/fork.hpp"
#include "cuda/api/context.hpp"

namespace kiln::detail::cuda {

// NOLINTBEGIN(bugprone-macro-parentheses): `name` is being declared.
#define KILN_IMPORT_FOR_TYPE(library, name, single, double_)                      \
  std::conditional_t<is_double, decltype(&::double_), decltype(&::single)> name = \
      library.function<std::remove_pointer_t<decltype(name)>>(is_double ? #double_ : #single)
#define KILN_IMPORT_SOLVER(name) KILN_IMPORT_FOR_TYPE(solver, name, cusolverDnS##name, cusolverDnD##name)
#define KILN_IMPORT_BLAS(name) KILN_IMPORT_FOR_TYPE(blas, name, cublasS##name, cublasD##name)
// NOLINTEND(bugprone-macro-parentheses)

/// The routines for elements of type `T`, under their names without the type's letter.
template <class T>
struct Routines {
  static constexpr bool is_double = std::is_same_v<T, double>;

  const SharedLibrary& solver;
  const SharedLibrary& blas;

  KILN_IMPORT_SOLVER(potrf_bufferSize);
  KILN_IMPORT_SOLVER(potrf);
  KILN_IMPORT_SOLVER(potrfBatched);
  KILN_IMPORT_SOLVER(getrf_bufferSize);
  KILN_IMPORT_SOLVER(getrf);
  KILN_IMPORT_SOLVER(geqrf_bufferSize);
  KILN_IMPORT_SOLVER(geqrf);
  KILN_IMPORT_SOLVER(orgqr_bufferSize);
  KILN_IMPORT_SOLVER(orgqr);
  KILN_IMPORT_SOLVER(syevd_bufferSize);
  KILN_IMPORT_SOLVER(syevd);
  KILN_IMPORT_SOLVER(syevjBatched_bufferSize);
  KILN_IMPORT_SOLVER(syevjBatched);
  KILN_IMPORT_SOLVER(gesvd_bufferSize);
  KILN_IMPORT_SOLVER(gesvd);
  KILN_IMPORT_SOLVER(gesvdjBatched_bufferSize);
  KILN_IMPORT_SOLVER(gesvdjBatched);
  KILN_IMPORT_BLAS(getrfBatched);
  KILN_IMPORT_BLAS(trsm_v2);
  KILN_IMPORT_BLAS(trsmBatched);
};

#undef KILN_IMPORT_BLAS
#undef KILN_IMPORT_SOLVER
#undef KILN_IMPORT_FOR_TYPE

struct SolverApi {
  SharedLibrary solver;
  SharedLibrary blas;

  KILN_DETAIL_IMPORT(solver, cusolverDnCreate);
  KILN_DETAIL_IMPORT(solver, cusolverDnSetStream);
  KILN_DETAIL_IMPORT(solver, cusolverDnCreateSyevjInfo);
  KILN_DETAIL_IMPORT(solver, cusolverDnCreateGesvdjInfo);
  KILN_DETAIL_IMPORT(blas, cublasCreate);
  KILN_DETAIL_IMPORT(blas, cublasSetStream);
  Routines<float> floats{solver, blas};
  Routines<double> doubles{solver, blas};
};

/// Null, after one warning, if a library is missing.
const SolverApi* solver_api();

void check(cusolverStatus_t status, std::string_view action);
void check(cublasStatus_t status, std::string_view action);

/// The libraries' state for one GPU, which lives as long as its context does. `mutex` guards its use.
struct SolverHandles {
  /// The context must be current.
  static SolverHandles& of(const PrimaryContext& context);

  Mutex mutex;
  cusolverDnHandle_t solver = nullptr;
  cublasHandle_t blas = nullptr;
  syevjInfo_t eigh_settings = nullptr;
  gesvdjInfo_t svd_settings = nullptr;
};

}  // namespace kiln::detail::cuda
