#include "cuda/api/tensor_map.hpp"

#include <algorithm>
#include <array>

namespace kiln::detail::cuda {

CUtensorMap block_tensor_map(std::byte* data, std::span<const std::int64_t> sizes,
                             std::span<const std::int64_t> strides) {
  std::array<cuuint64_t, 4> extents{};
  std::array<cuuint64_t, 4> stride_bytes{};
  std::ranges::copy(sizes, extents.begin());
  std::ranges::transform(strides, stride_bytes.begin(), [](std::int64_t stride) { return 2 * stride; });
  constexpr std::array<cuuint32_t, 4> box{64, 64, 1, 1};
  constexpr std::array<cuuint32_t, 4> steps{1, 1, 1, 1};
  CUtensorMap map{};
  check(api().cuTensorMapEncodeTiled(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16,
                                     static_cast<cuuint32_t>(sizes.size()), data, extents.data(),
                                     stride_bytes.data(), box.data(), steps.data(),
                                     CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                                     CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
        "encode a TMA tensor map");
  return map;
}

}  // namespace kiln::detail::cuda
