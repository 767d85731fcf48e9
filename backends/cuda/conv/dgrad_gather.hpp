#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "cuda/conv/problem.hpp"
#include "cuda/libraries.hpp"
#include "runtime/phase_forms.hpp"

namespace kiln::detail::cuda {

/// How Hopper's copy engine gathers the rows of a form's products from dy.
class DgradGather {
 public:
  /// Nothing if the form reaches further than the engine can. dy's pixels must be aligned to 16 bytes.
  static std::optional<DgradGather> of(const ConvProblem& problem, const runtime::PhaseForm& form);

  CUtensorMap tensor_map(std::byte* dy, int tile_rows) const;

 private:
  DType dtype_ = DType::f32;
  unsigned axes_ = 0;
  // All from the innermost axis outwards.
  std::array<cuuint64_t, 5> sizes_{};
  std::array<cuuint64_t, 4> stride_bytes_{};
  std::array<cuuint32_t, 5> steps_{1, 1, 1, 1, 1};
  /// How far the first position lies from dy's first pixel, and the last from its last.
  std::array<int, 3> first_{};
  std::array<int, 3> last_{};
};

}  // namespace kiln::detail::cuda
