#include "cpu/kernels/install.hpp"

/// The only symbol of this folder that the rest of the program sees. CMake appends the ISA to its name.
extern "C" const kiln::detail::cpu::Kernels* KILN_CPU_ENTRY() {
  using namespace kiln::detail::cpu;
  static const Kernels kernels = [] {
    Kernels table;
    simd::install_functions(table);
    simd::install_forms(table);
    simd::install_folds(table);
    simd::install_moves(table);
    simd::install_tables(table);
    simd::install_matmul(table);
    simd::install_products(table);
    simd::install_direct_products(table);
    simd::install_pairs(table);
    simd::install_weights(table);
    simd::install_groups(table);
    simd::install_pools(table);
    simd::install_resampling(table);
    simd::install_attention(table);
    simd::install_factors(table);
    simd::install_fourier(table);
    simd::install_selections(table);
    simd::install_eliminations(table);
    return table;
  }();
  return &kernels;
}
