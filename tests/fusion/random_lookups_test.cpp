#include <cmath>
#include <cstdlib>
#include <kiln/cpu.hpp>
#include <string>

#include "support/checks.hpp"
#include "support/cost.hpp"
#include "support/devices.hpp"

namespace kiln::test {
namespace {

KILN_SUITE_ON(RandomLookups, fused_device_names());

/// Random f32 graphs with gathers, scatters, concatenations and reshapes that strides cannot express. The
/// seed alone decides the ops, so that one plan meets several sizes. Every value has the graph's shape.
class LookupGraph {
 public:
  LookupGraph(std::uint64_t seed, const Shape& shape) : ops_(seed), data_(seed), shape_(shape) {
    for (Tensor<>& value : live_) value = leaf(shape);
  }

  /// The last values, then the gradients.
  std::vector<Array> run(int steps) {
    for (int i = 0; i < steps; ++i) {
      const Tensor<> result = step(any_value());
      live_[ops_.axis(3)] = result;
    }
    const Gradients gradients = (sum(sin(live_[0])) + sum(live_[1] * live_[2])).backward();
    std::vector<Array> read{Array::of(live_[0]), Array::of(live_[1])};
    for (const Tensor<>& input : leaves_) {
      if (gradients.contains(input)) read.push_back(Array::of(gradients[input]));
    }
    return read;
  }

 private:
  Tensor<> any_value() { return live_[ops_.axis(3)]; }

  Tensor<> leaf(const Shape& shape) {
    Array values = data_.array(shape, -1, 1);
    return leaves_.emplace_back(
        place(values, DType::f32, static_cast<Placement>(ops_.integer(0, 4))).require_grad());
  }

  Tensor<> index(const Shape& shape, std::int64_t size) {
    std::vector<std::int64_t> positions(shape.numel());
    for (std::int64_t& position : positions) position = data_.integer(0, size - 1);
    const Tensor<> drawn = tensor(positions, shape);
    return ops_.coin() ? drawn : (drawn * 3 + 1) % size;
  }

  Tensor<> step(const Tensor<>& x) {
    const int axis = ops_.axis(3);
    const std::int64_t size = shape_[axis];
    const Tensor<> y = any_value();
    switch (ops_.integer(0, 12)) {
      case 0: return tanh(x + y);
      case 1: return x * y * 0.5;
      case 2: return silu(x) * leaf({shape_[2]});
      case 3: return index_select(x, axis, index({size}, size));
      case 4: return gather(x, axis, index(shape_, size));
      case 5: return mean(index_select(x, axis, index({2 * size}, size)).unfold(axis, 2, 2), 3);
      case 6: return index_add(x, axis, index({size}, size), y * 0.25);
      case 7: {
        const Tensor<> once = scatter_add(zeros(shape_), axis, index(shape_, size), x * 0.25);
        return index_add(once, axis, index({size}, size), sin(y) * 0.25);
      }
      case 8: return cat({cos(x).slice(axis, 1), y.slice(axis, 0, 1) * 0.5}, axis);
      case 9: return pad(x * 0.5, {1, 1}).slice(2, 2);
      case 10: return sin(x.transpose(axis, (axis + 1) % 3)).reshape(shape_) + y * 0.5;
      case 11: return (repeat_interleave(x, 2, axis) * cat({y, y}, axis)).slice(axis, 1, {}, 2);
      default: return x - mean(x * y, axis, true);
    }
  }

  Rng ops_;
  Rng data_;
  Shape shape_;
  std::array<Tensor<>, 3> live_;
  std::vector<Tensor<>> leaves_;
};

void expect_agreement(const Device& device, std::uint64_t seed, const Shape& shape) {
  const auto run_on = [&](const Device& each) {
    const DeviceGuard guard(each);
    return LookupGraph(seed, shape).run(static_cast<int>(2 + seed % 9));
  };
  const std::vector<Array> want = run_on(Device("cpu-nofusion")), got = run_on(device);
  ASSERT_EQ(got.size(), want.size());
  for (std::size_t i = 0; i < want.size(); ++i)
    ASSERT_TRUE(is_near(got[i], want[i], 2e-4)) << "seed " << seed << ", " << shape << ", value " << i;
}

std::uint64_t count_of(std::uint64_t usual) {
  const char* const requested = std::getenv("KILN_RANDOM_GRAPHS");
  return requested != nullptr ? std::stoull(requested) : compiles_kernels() ? 4 : usual;
}

// The first sizes are all equal, so the plans that the others borrow rely on accidents.
TEST_P(RandomLookups, FusedAgreesWithUnfusedAsTheSizesChange) {
  for (std::uint64_t seed = 1; seed <= count_of(GetParam() == "cpu" ? 200 : 40); ++seed) {
    for (const Shape& shape : {Shape{4, 4, 4}, Shape{3, 6, 32}, Shape{5, 3, 7}})
      expect_agreement(device(), seed, shape);
  }
}

TEST_P(RandomLookups, FusedAgreesWithUnfusedWhereValuesAreRecomputed) {
  if (GetParam() == "toy") GTEST_SKIP() << "it runs each element by itself";
  for (std::uint64_t seed = 1; seed <= count_of(8); ++seed)
    expect_agreement(device(), seed + 100, seed % 4 == 0 ? Shape{16, 128, 128} : Shape{8, 33, 64});
}

TEST(ChangingSizes, NeedNoNewPlan) {
  const DeviceGuard guard{Device("cpu")};
  const auto step = [](std::int64_t batch) {
    const Tensor<> x = full({batch, 48}, 0.5).require_grad();
    const Tensor<> y = mean(square(tanh(x) - mean(x, 0)));
    return sum(y.backward()[x]).item<double>();
  };
  step(5);
  const std::int64_t plans = fusion::registry<Cpu>().stats().plans_made;
  const double gap = std::tanh(0.5) - 0.5;
  for (std::int64_t batch = 6; batch < 60; ++batch) {
    const Cost cost =
        cost_of([&] { EXPECT_NEAR(step(batch), -2 * gap * std::tanh(0.5) * std::tanh(0.5), 1e-6); });
    EXPECT_LE(cost.launches, 6);
  }
  EXPECT_EQ(fusion::registry<Cpu>().stats().plans_made, plans);
}

}  // namespace
}  // namespace kiln::test
