#pragma once

#include <string_view>
#include <vector>

#include "cpu/kernels/kernels.hpp"

namespace kiln::detail::cpu {

/// An instruction set whose kernels were built and can run on this processor.
struct Isa {
  std::string_view name;
  /// The first call fills the table, which reads in pages of that set's code.
  const Kernels* (*kernels)();
};

/// The usable sets from narrowest to widest, up to `cap`: "baseline", "avx2", "avx512", "avx512_bf16" or
/// "amx". Any other cap, or an empty result, is an `Error`.
std::vector<Isa> usable_isas(std::string_view cap = "amx");

/// The kernels of the widest usable instruction set, capped by the environment variable KILN_CPU_ISA.
const Kernels& best_kernels();

}  // namespace kiln::detail::cpu
