#include "cuda/attention_kernels.hpp"
#include "fixtures.hpp"

namespace kiln::test {
namespace {

using detail::cuda::AttentionVariant;
using AttentionKernels = detail::cuda::NeedsNvrtc;

TEST_F(AttentionKernels, CompileForEachKindOfUnit) {
  using enum AttentionVariant::Pass;
  for (const AttentionVariant& variant : std::initializer_list<AttentionVariant>{
           {forward, 90, DType::bf16, 16, 16},
           {query_grad, 80, DType::f32, 5, 3, 4, true, DType::f32, true},
           {key_grad, 75, DType::f16, 16, 8, 2, false, DType::boolean, true}}) {
    EXPECT_FALSE(detail::cuda::Compiler(variant.sm, detail::runtime::DiskCache({}))
                     .cubin("attention", variant.source())
                     .empty());
  }
  EXPECT_FALSE((AttentionVariant{key_grad, 75, DType::f64, 256, 256}.tiling()));
}

}  // namespace
}  // namespace kiln::test
