#pragma once

#include <array>
#include <optional>

#include "common/phase_forms.hpp"
#include "cuda/api/libraries.hpp"
#include "cuda/conv/problem.hpp"

namespace kiln::detail::cuda {

/// Describes dy to TMA's im2col mode, which gathers the rows of a form's products.
class DgradGather {
 public:
  /// Returns nothing if the form's offsets exceed TMA's range. dy's pixels must be aligned to 16 bytes.
  static std::optional<DgradGather> of(const ConvProblem& problem, const common::PhaseForm& form);

  CUtensorMap tensor_map(std::byte* dy, int tile_rows) const;

 private:
  DType dtype_ = DType::f32;
  unsigned axes_ = 0;
  // The arrays list the innermost axis first, as a tensor map does.
  std::array<cuuint64_t, 5> sizes_{};
  std::array<cuuint64_t, 4> stride_bytes_{};
  std::array<cuuint32_t, 5> steps_{1, 1, 1, 1, 1};
  /// The corners of the im2col bounding box are relative to dy's first pixel and to its last.
  std::array<int, 3> first_{};
  std::array<int, 3> last_{};
};

}  // namespace kiln::detail::cuda
