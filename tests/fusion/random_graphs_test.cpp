#include <cstdlib>
#include <string>

#include "support/checks.hpp"
#include "support/devices.hpp"

namespace kiln::test {
namespace {

KILN_SUITE_ON(RandomGraphs, fused_device_names());

/// Builds the same graph from the same seed on any device. Values stay small and ops smooth, so that rounding
/// is the only difference that fusion may make.
class Graph {
 public:
  explicit Graph(std::uint64_t seed) : rng_(seed), is_tracked_(seed % 3 != 0) {
    // Every fifth graph has rows long enough to be cut into parts.
    shape_ =
        seed % 5 == 0 ? Shape{2, rng_.integer(3000, 9000), 2} : Shape{rng_.pick(2, 4), 4, rng_.pick(4, 7)};
    for (int i = 0; i < 3; ++i) live_.push_back(leaf(i == 0 ? shape_ : broadcast_source(shape_)));
  }

  /// The values that were read midway and at the end, then the gradients.
  std::vector<Array> run(int steps) {
    for (int i = 0; i < steps; ++i) step();
    Gradients gradients;
    if (is_tracked_) {
      Tensor<> loss = zeros({}, {.dtype = DType::f64});
      for (const Tensor<>& value : live_) loss += mean(sin(value));
      gradients = loss.backward();
    }
    for (const Tensor<>& value : live_) read_.push_back(Array::of(value));
    for (const Tensor<>& input : leaves_) {
      if (gradients.contains(input)) read_.push_back(Array::of(gradients[input]));
    }
    return read_;
  }

 private:
  struct Picker : Rng {
    using Rng::Rng;
    std::int64_t pick(std::int64_t a, std::int64_t b) { return coin() ? a : b; }
  };

  Tensor<> leaf(const Shape& shape) {
    Array values = rng_.array(shape);
    const Tensor<> placed = place(values, DType::f64, static_cast<Placement>(rng_.integer(0, 4)));
    return is_tracked_ ? leaves_.emplace_back(placed.require_grad()) : placed;
  }

  Shape broadcast_source(const Shape& shape) {
    Shape source;
    for (auto axis = static_cast<int>(rng_.integer(0, shape.rank() / 2)); axis < shape.rank(); ++axis) {
      source.push_back(rng_.integer(0, 2) == 0 ? 1 : shape[axis]);
    }
    return source;
  }

  /// Another value that broadcasts to x's shape.
  Tensor<> partner(const Tensor<>& x) {
    std::vector<Tensor<>> fitting;
    for (const Tensor<>& other : live_) {
      bool fits = other.rank() <= x.rank();
      for (int axis = -other.rank(); fits && axis < 0; ++axis)
        fits = other.size(axis) == 1 || other.size(axis) == x.size(axis);
      if (fits) fitting.push_back(other);
    }
    if (fitting.empty() || rng_.integer(0, 5) == 0) return leaf(broadcast_source(x.shape()));
    return fitting[rng_.axis(static_cast<int>(fitting.size()))];
  }

  Tensor<> elementwise(const Tensor<>& x) {
    const double number = rng_.real(-1, 1);
    switch (rng_.integer(0, 7)) {
      case 0: return tanh(x);
      case 1: return x * number + 0.25;
      case 2: return x + partner(x);
      case 3: return sin(x * partner(x));
      case 4: return where(x > number, x, partner(x));
      case 5: return relu(x - number);
      case 6: return x + rand(broadcast_source(x.shape()), {.dtype = DType::f64});
      default: return x.rank() == 0 ? -x : x + cos(arange(x.size(-1), {.dtype = DType::f64}) * number);
    }
  }

  Tensor<> view(const Tensor<>& x) {
    const int axis = rng_.axis(x.rank());
    switch (rng_.integer(0, 5)) {
      case 0: return x.permute(rng_.permutation(x.rank()));
      case 1: return x.slice(axis, rng_.integer(0, (x.size(axis) - 1) / 2), {}, rng_.integer(1, 2));
      case 2: return x.flatten(axis);
      case 3: return x.numel() % 2 == 0 ? x.reshape({2, -1}) : x.select(axis, -1);
      case 4: return x.rank() > 3 ? x.squeeze() : x.unsqueeze(axis).expand(with_new_axis(x.shape(), axis));
      default: return x.size(0) == x.size(-1) ? x + x.transpose(0, -1) : x.reshape({-1}).reshape(x.shape());
    }
  }

  static Shape with_new_axis(const Shape& shape, int position) {
    Shape wider;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (axis == position) wider.push_back(2);
      wider.push_back(shape[axis]);
    }
    return wider;
  }

  Tensor<> reduction(const Tensor<>& x) {
    const int axis = rng_.axis(x.rank());
    switch (rng_.integer(0, 6)) {
      case 0: return mean(x, axis, rng_.coin());
      case 1: return x - mean(x, axis, true);
      case 2: return softmax(x, axis);
      case 3: return tanh(mean(x, axis)).unsqueeze(axis).expand(x.shape());
      case 4: return x.rank() > 1 ? mean(x, {0, -1}, rng_.coin()) : mean(x);
      case 5: return x * mean(x);
      // Without keepdim, the means of a square matrix's rows meet its columns.
      default:
        return x.rank() == 2 && x.size(0) == x.size(1) ? x - mean(x, 1) : amax(x.detach(), axis, true) - x;
    }
  }

  Tensor<> product(const Tensor<>& x) {
    if (x.size(-1) > 32) return cat({x, x * 0.5}, 0).slice(0, 1, 1 + x.size(0));
    const Tensor<> y = matmul(x, leaf({x.size(-1), x.size(-1)}) * 0.25) + partner(x);
    return rng_.coin() ? relu(y) : y;
  }

  void step() {
    const std::size_t source = rng_.axis(static_cast<int>(live_.size()));
    const Tensor<> x = live_[source];
    const std::int64_t kind = x.rank() == 0 ? 0 : rng_.integer(0, 9);
    Tensor<> result;
    if (kind < 5) {
      result = elementwise(x);
    } else if (kind < 7) {
      result = view(x);
    } else {
      result = kind < 9 ? reduction(x) : product(x);
    }
    if (result.numel() == 1) result = result.reshape({}) + leaf(shape_);

    if (live_.size() < 5 && rng_.coin()) {
      live_.push_back(result);
    } else {
      live_[source] = result;
    }
    if (rng_.integer(0, 24) == 0) read_.push_back(Array::of(result));
  }

  Picker rng_;
  bool is_tracked_;
  Shape shape_;
  std::vector<Tensor<>> leaves_;
  std::vector<Tensor<>> live_;
  std::vector<Array> read_;
};

std::vector<Array> run_on(const Device& device, std::uint64_t seed) {
  const DeviceGuard guard(device);
  manual_seed(seed);
  return Graph(seed).run(static_cast<int>(4 + seed % 23));
}

TEST_P(RandomGraphs, FusedAgreesWithUnfusedForwardAndBackward) {
  const char* const requested = std::getenv("KILN_RANDOM_GRAPHS");
  const std::uint64_t usual = GetParam() == "cpu" ? 600 : 150;
  const std::uint64_t count =
      requested != nullptr ? std::stoull(requested) : (compiles_kernels() ? 12 : usual);
  for (std::uint64_t seed = 1; seed <= count; ++seed) {
    const std::vector<Array> want = run_on(Device("cpu-nofusion"), seed);
    const std::vector<Array> got = run_on(device(), seed);
    ASSERT_EQ(got.size(), want.size()) << "seed " << seed;
    for (std::size_t i = 0; i < want.size(); ++i)
      ASSERT_TRUE(is_near(got[i], want[i], 1e-10)) << "seed " << seed << ", value " << i;
  }
}

}  // namespace
}  // namespace kiln::test
