#include "cpu/isa.hpp"

#include <algorithm>
#include <string>

#include "core/fail.hpp"
#include "platform/host.hpp"

extern "C" {
const kiln::detail::cpu::Kernels* kiln_cpu_kernels_baseline();
const kiln::detail::cpu::Kernels* kiln_cpu_kernels_avx2();
const kiln::detail::cpu::Kernels* kiln_cpu_kernels_avx512();
}

namespace kiln::detail::cpu {
namespace {

constexpr std::string_view isa_names[] = {"baseline", "avx2", "avx512", "avx512_bf16", "amx"};

struct BuiltIsa {
  std::string_view name;
  bool supported;
  /// The entry point is itself compiled for the instruction set, so call it only if `supported`.
  const Kernels* (*entry)();
};

#if defined(KILN_CPU_HAS_AVX2) || defined(KILN_CPU_HAS_AVX512)
/// Every processor with AVX2 and FMA also has F16C.
bool has_avx2() {
  __builtin_cpu_init();
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}
#endif

#ifdef KILN_CPU_HAS_AVX512
bool has_avx512() {
  return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
         __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
}

bool has_avx512_bf16() { return has_avx512() && __builtin_cpu_supports("avx512bf16"); }

/// The table for AVX-512, with one of its loops for the matrix units.
template <PairLoops::Multiply PairLoops::* Loop, bool (*IsGranted)()>
const Kernels* with_matrix_units() {
  static const Kernels kernels = [] {
    Kernels table = *kiln_cpu_kernels_avx512();
    table.pairs.multiply = table.pairs.*Loop;
    table.pairs.is_granted = IsGranted;
    return table;
  }();
  return &kernels;
}
#endif

std::vector<BuiltIsa> built_isas() {
  return {
#ifdef KILN_CPU_HAS_BASELINE
      {"baseline", true, kiln_cpu_kernels_baseline},
#endif
#ifdef KILN_CPU_HAS_AVX2
      {"avx2", has_avx2(), kiln_cpu_kernels_avx2},
#endif
#ifdef KILN_CPU_HAS_AVX512
      {"avx512", has_avx512(), kiln_cpu_kernels_avx512},
      {"avx512_bf16", has_avx512_bf16(), with_matrix_units<&PairLoops::in_vectors, has_avx512_bf16>},
      {"amx", has_avx512_bf16() && has_amx(), with_matrix_units<&PairLoops::in_tiles, request_amx>},
#endif
  };
}

}  // namespace

std::vector<Isa> usable_isas(std::string_view cap) {
  const auto* const widest = std::ranges::find(isa_names, cap);
  if (widest == std::end(isa_names))
    fail("KILN_CPU_ISA: expected baseline, avx2, avx512, avx512_bf16 or amx, got '{}'", cap);

  std::vector<Isa> usable;
  std::string built;
  for (const BuiltIsa& isa : built_isas()) {
    const bool allowed = std::ranges::find(isa_names, isa.name) <= widest;
    if (allowed && isa.supported) usable.push_back({isa.name, isa.entry});
    if (!built.empty()) built += ", ";
    built += isa.name;
    if (!isa.supported) built += " (which this processor lacks)";
    if (!allowed) built += " (which KILN_CPU_ISA rules out)";
  }
  if (usable.empty()) {
    fail("cpu: the kernels were built only for {}; add baseline to the CMake option KILN_CPU_ISAS", built);
  }
  return usable;
}

// It is chosen once, since asking the processor takes tens of microseconds in a virtual machine.
const Kernels& best_kernels() {
  static const Kernels* const best = [] {
    const std::string cap = environment_variable("KILN_CPU_ISA");
    return (cap.empty() ? usable_isas() : usable_isas(cap)).back().kernels();
  }();
  return *best;
}

}  // namespace kiln::detail::cpu
