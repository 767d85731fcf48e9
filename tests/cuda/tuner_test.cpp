#include "cuda/tuner.hpp"

#include <gtest/gtest.h>

#include "fixtures.hpp"

namespace kiln::detail::cuda {
namespace {

using CudaTunerOnGpu = NeedsGpu;

TEST_F(CudaTunerOnGpu, AChoiceMadeInARecordingIsNotKept) {
  Choices<int> choices;
  Context context(device.index);
  int choosings = 0;
  const auto find = [&] {
    choices.find_or_choose(context, 0, 0, [&] {
      ++choosings;
      return std::unique_ptr<Algorithm>();
    });
  };
  context.record(find);
  context.record(find);
  EXPECT_EQ(choosings, 1);
  find();
  context.record(find);
  find();
  EXPECT_EQ(choosings, 2);
}

}  // namespace
}  // namespace kiln::detail::cuda
