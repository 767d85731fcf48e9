#include "cuda/conv/dgrad_gather.hpp"

#include <algorithm>

#include "cuda/conv/dgrad_kernels.hpp"

namespace kiln::detail::cuda {

std::optional<DgradGather> DgradGather::of(const ConvProblem& problem, const common::PhaseForm& form) {
  const int rank = problem.window.rank;
  // The axes share 16 bits for each corner, which is signed, and 16 for the offset of a tap.
  const std::int64_t offsets = std::int64_t{1} << (16 / rank);
  const auto is_corner = [&](std::int64_t corner) { return -offsets <= 2 * corner && 2 * corner < offsets; };

  DgradGather gather;
  gather.dtype_ = problem.dtype;
  gather.axes_ = rank + 2;
  gather.sizes_[0] = problem.out_channels;
  gather.sizes_[rank + 1] = problem.batch;
  gather.stride_bytes_[0] = problem.out_channels * size_of(problem.dtype);
  for (int i = 0; i < rank; ++i) {
    const common::PhaseAxis& axis = form.axes[rank - 1 - i];
    const std::int64_t size = problem.window.axes[rank - 1 - i].output;
    const std::int64_t first = axis.lowest_shift();
    const std::int64_t last = first + (axis.positions - 1) * axis.span - (size - 1);
    const auto is_too_far = [&](const common::PhaseAxis::Group& group) {
      return group.taps > 0 && group.shift - first >= offsets;
    };
    if (!is_corner(first) || !is_corner(last) || std::ranges::any_of(axis.groups, is_too_far))
      return std::nullopt;
    gather.sizes_[i + 1] = size;
    gather.stride_bytes_[i + 1] = gather.stride_bytes_[i] * size;
    gather.steps_[i + 1] = static_cast<cuuint32_t>(axis.span);
    gather.first_[i] = static_cast<int>(first);
    gather.last_[i] = static_cast<int>(last);
  }
  return gather;
}

CUtensorMap DgradGather::tensor_map(std::byte* dy, int tile_rows) const {
  // TMA rounds to TF32 as it copies.
  const CUtensorMapDataType type =
      dtype_ == DType::f32 ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32 : CU_TENSOR_MAP_DATA_TYPE_UINT16;
  const auto line_elements = static_cast<cuuint32_t>(dgrad_line_bytes / size_of(dtype_));
  CUtensorMap map{};
  check(api().cuTensorMapEncodeIm2col(&map, type, axes_, dy, sizes_.data(), stride_bytes_.data(),
                                      first_.data(), last_.data(), line_elements, tile_rows, steps_.data(),
                                      CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                                      CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
        "encode a TMA tensor map");
  return map;
}

}  // namespace kiln::detail::cuda
