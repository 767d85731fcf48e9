#pragma once

#include "cpu/kernels/kernels.hpp"

// Each source in this folder fills in its part of the `Kernels` table.
namespace kiln::detail::cpu::simd {

void install_functions(Kernels& kernels);
void install_forms(Kernels& kernels);
void install_folds(Kernels& kernels);
void install_moves(Kernels& kernels);
void install_tables(Kernels& kernels);
void install_matmul(Kernels& kernels);
void install_products(Kernels& kernels);
void install_direct_products(Kernels& kernels);
void install_pairs(Kernels& kernels);
void install_weights(Kernels& kernels);
void install_groups(Kernels& kernels);
void install_pools(Kernels& kernels);
void install_resampling(Kernels& kernels);
void install_attention(Kernels& kernels);
void install_factors(Kernels& kernels);
void install_fourier(Kernels& kernels);
void install_selections(Kernels& kernels);
void install_eliminations(Kernels& kernels);

}  // namespace kiln::detail::cpu::simd
