#include "cuda/attention/attention_kernels.hpp"
#include "cuda/attention/gated_recurrence.hpp"
#include "cuda/attention/recurrence_kernels.hpp"
#include "fixtures.hpp"

namespace kiln::test {
namespace {

using detail::cuda::AttentionVariant;
using detail::cuda::RecurrenceVariant;
using RowKernels = detail::cuda::NeedsNvrtc;

template <class Variant>
void expect_compiled(std::initializer_list<Variant> variants) {
  for (const Variant& variant : variants) {
    EXPECT_FALSE(detail::cuda::Compiler({variant.sm}, detail::runtime::DiskCache({}))
                     .image(Variant::name, variant.source())
                     .empty());
  }
}

TEST_F(RowKernels, AttentionCompilesForEachInstruction) {
  using enum AttentionVariant::Pass;
  expect_compiled<AttentionVariant>({{forward, 90, DType::bf16, 16, 16},
                                     {forward, 80, DType::f16, 16, 16, 16, false, {}, false, true},
                                     {query_grad, 80, DType::f32, 5, 3, 4, true, DType::f32, true},
                                     {key_grad, 75, DType::f16, 16, 8, 2, false, DType::boolean, true}});
  expect_compiled<AttentionVariant>(
      {{key_grad, 90, DType::bf16, 64, 64, 16, false, DType::boolean, true, true, true}});
  EXPECT_FALSE(detail::cuda::Compiler({75}, detail::runtime::DiskCache({}))
                   .image("mask", detail::cuda::MaskVariant{DType::f32}.source())
                   .empty());
  EXPECT_FALSE((AttentionVariant{key_grad, 75, DType::f64, 256, 256}.tiling()));
}

TEST_F(RowKernels, AttentionInF16UsesTuringsTensorCores) {
  const AttentionVariant variant{AttentionVariant::Pass::forward, 75, DType::f16, 64, 64};
  const std::string ptx =
      detail::cuda::Compiler({75, true}, detail::runtime::DiskCache({})).image("attention", variant.source());
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "mma.sync.aligned.m16n8k8", ptx);
  expect_compiled({variant});
  expect_compiled<RecurrenceVariant>({{RecurrenceVariant::Pass::result, 75, DType::f16, 16, 16}});
}

TEST_F(RowKernels, TheGatedRecurrenceCompilesForEachCellAndPass) {
  using Variant = detail::cuda::GatedRecurrenceVariant;
  for (const auto& [sm, variant] : {std::pair(90, Variant{DType::bf16, 512, true, false, 1}),
                                    std::pair(80, Variant{DType::bf16, 96, false, true, 2}),
                                    std::pair(75, Variant{DType::f16, 32, false, false, 1}),
                                    std::pair(90, Variant{DType::f16, 576, true, true, 3})})
    EXPECT_FALSE(detail::cuda::Compiler({sm}, detail::runtime::DiskCache({}))
                     .image("gated", variant.source())
                     .empty());
}

TEST_F(RowKernels, TheRecurrenceCompilesForTensorCores) {
  using enum RecurrenceVariant::Pass;
  expect_compiled<RecurrenceVariant>({{states, 80, DType::f16, 5, 3, 2}, {result, 90, DType::bf16, 24, 72}});
  EXPECT_TRUE((RecurrenceVariant{result, 86, DType::bf16, 256, 256}.tiling()));
  EXPECT_FALSE((RecurrenceVariant{result, 75, DType::bf16, 16, 16}.tiling()));
  EXPECT_FALSE((RecurrenceVariant{result, 90, DType::f32, 16, 16}.tiling()));
}

}  // namespace
}  // namespace kiln::test
