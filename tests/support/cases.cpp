#include "support/cases.hpp"

#include <algorithm>
#include <cmath>

#include "support/checks.hpp"
#include "support/devices.hpp"

namespace kiln::test {
namespace {

struct Variant {
  DType dtype;
  int placement;
};

bool takes(Takes kind, DType dtype) {
  switch (kind) {
    case Takes::reals: return is_floating(dtype);
    case Takes::numbers: return dtype != DType::boolean;
    case Takes::integers_and_bools: return !is_floating(dtype);
    case Takes::anything: break;
  }
  return true;
}

DType result_dtype(Gives kind, DType dtype) {
  switch (kind) {
    case Gives::real: return is_floating(dtype) ? dtype : DType::f32;
    case Gives::widened_sum: return is_floating(dtype) ? dtype : DType::i64;
    case Gives::boolean: return DType::boolean;
    case Gives::position: return DType::i64;
    case Gives::same: break;
  }
  return dtype;
}

/// `turn` differs between cases, so that together they cover what each leaves out.
std::vector<Variant> variants_of(const Case& test, Effort effort, int turn) {
  std::vector<DType> others;
  for (const DType dtype : all_dtypes) {
    if (takes(test.takes, dtype)) others.push_back(dtype);
  }
  const DType usual = takes(test.takes, DType::f32) ? DType::f32 : DType::i32;
  std::erase(others, usual);
  // Finite differences fail on the ties of a broadcast, which is the last placement.
  const Variant precise{others.back(), turn % (placement_count - 1)};
  const Variant other{others[turn % others.size()], turn / 2 % (placement_count - 1)};

  if (compiles_kernels()) {
    if (effort == Effort::full) return {{usual, 0}, other};
    return {turn % 2 == 0 ? Variant{usual, turn / 2 % placement_count} : other};
  }
  if (effort == Effort::sample) return {precise, {usual, (turn + 1) % placement_count}, other};
  std::vector<Variant> variants{precise};
  others.pop_back();
  for (int placement = 0; placement < placement_count; ++placement) variants.push_back({usual, placement});
  for (const DType dtype : others) variants.push_back({dtype, ++turn % placement_count});
  return variants;
}

Array draw(const Input& input, DType dtype, Rng& rng) {
  if (input.dtype || is_floating(dtype)) {
    Array array = rng.array(input.shape, input.low, input.high);
    if (input.dtype == DType::boolean) array = rounded(array, DType::i64);
    return rounded(array, input.dtype.value_or(dtype));
  }
  if (dtype == DType::boolean) return rounded(rng.array(input.shape, 0, 2), DType::i64);
  return rounded(rng.array(input.shape, 20 * input.low, 20 * input.high), dtype);
}

double dot(const Array& a, const Array& b) {
  double total = 0;
  for (std::size_t i = 0; i < a.values.size(); ++i) total += a.values[i] * b.values[i];
  return total;
}

/// One case in one dtype and placement.
class Trial {
 public:
  Trial(const Case& test, const Variant& variant, std::uint64_t seed)
      : test_(test), dtype_(variant.dtype), rng_(seed) {
    // Unless all are dense, neighbouring inputs lie differently in every other trial.
    const int shift = variant.placement == 0 ? 0 : static_cast<int>(seed % 2);
    int placement = variant.placement;
    for (const Input& input : test.inputs) {
      Array& array = arrays_.emplace_back(draw(input, dtype_, rng_));
      tensors_.push_back(place(array, input.dtype.value_or(dtype_), static_cast<Placement>(placement)));
      placement = (placement + shift) % (placement_count - 1);
    }
    gradient_placement_ = static_cast<Placement>(placement);
  }

  void run() {
    const DType dtype = result_dtype(test_.gives, dtype_);
    const Array want = rounded(test_.reference(arrays_), dtype);
    {
      const std::vector<Tensor<>> leaves = tracked(tensors_);
      Operands shared{leaves};
      const Tensor<> got = test_.op(shared);
      ASSERT_EQ(got.dtype(), dtype);
      ASSERT_TRUE(is_near(Array::of(got), want, tolerance(dtype)));
      ASSERT_EQ(got.requires_grad(), is_floating(dtype_) && is_floating(dtype));
      if (got.requires_grad()) check_gradients(leaves, got);
    }
    // The inputs must have survived the above, and now the op may write over them.
    Operands owned{std::move(tensors_)};
    EXPECT_TRUE(is_near(Array::of(test_.op(owned)), want, tolerance(dtype))) << "with its inputs moved in";
  }

 private:
  static std::vector<Tensor<>> tracked(std::vector<Tensor<>> tensors) {
    for (Tensor<>& tensor : tensors) {
      if (is_floating(tensor.dtype())) tensor = tensor.require_grad();
    }
    return tensors;
  }

  void check_gradients(const std::vector<Tensor<>>& leaves, const Tensor<>& result) {
    Array weights = rounded(rng_.array(result.shape(), -1, 1), dtype_);
    const Gradients gradients = result.backward(place(weights, dtype_, gradient_placement_));
    const Arrays precise = dtype_ == DType::f64 ? Arrays() : gradients_in_f64(weights);
    for (std::size_t i = 0; i < leaves.size(); ++i) {
      if (!leaves[i].requires_grad()) continue;
      SCOPED_TRACE("the gradient of input " + std::to_string(i));
      const Tensor<> gradient = gradients[leaves[i]];
      ASSERT_EQ(gradient.dtype(), dtype_);
      ASSERT_EQ(gradient.shape(), leaves[i].shape());
      if (gradient.numel() == 0) continue;
      if (dtype_ == DType::f64) {
        check_finite_differences(i, Array::of(gradient), weights);
      } else {
        EXPECT_TRUE(is_near(Array::of(gradient), precise[i], tolerance(dtype_)));
      }
    }
  }

  /// Along random directions, in which an error in any one element shows.
  void check_finite_differences(std::size_t input, const Array& gradient, const Array& weights) {
    constexpr double step = 1e-7;
    for (int repeat = 0; repeat < 2; ++repeat) {
      const Array direction = rng_.array(gradient.shape, -1, 1);
      const auto result_at = [&](double distance) {
        Arrays moved = arrays_;
        for (std::size_t i = 0; i < direction.values.size(); ++i) {
          moved[input].values[i] += distance * direction.values[i];
        }
        return test_.reference(moved);
      };
      Array slopes = result_at(step);
      const Array behind = result_at(-step);
      for (std::size_t i = 0; i < slopes.values.size(); ++i) {
        slopes.values[i] = (slopes.values[i] - behind.values[i]) / (2 * step);
      }
      const double scale = 1 + std::sqrt(dot(gradient, gradient)) + 0.1 * std::sqrt(dot(behind, behind));
      EXPECT_NEAR(dot(gradient, direction), dot(slopes, weights), 1e-6 * scale);
    }
  }

  Arrays gradients_in_f64(const Array& weights) const {
    const DeviceGuard on_cpu(Device("cpu"));
    std::vector<Tensor<>> leaves;
    leaves.reserve(arrays_.size());
    for (std::size_t i = 0; i < arrays_.size(); ++i) {
      leaves.push_back(to_tensor(arrays_[i], test_.inputs[i].dtype.value_or(DType::f64)));
    }
    leaves = tracked(leaves);
    Operands operands{leaves};
    const Gradients gradients = test_.op(operands).backward(to_tensor(weights, DType::f64));
    Arrays arrays;
    for (const Tensor<>& leaf : leaves)
      arrays.push_back(leaf.requires_grad() ? Array::of(gradients[leaf]) : Array());
    return arrays;
  }

  const Case& test_;
  DType dtype_;
  Rng rng_;
  Arrays arrays_;
  std::vector<Tensor<>> tensors_;
  Placement gradient_placement_;
};

std::string describe(const Case& test, const Variant& variant) {
  std::string text = test.name + " of";
  for (const Input& input : test.inputs) text += " " + to_string(input.shape);
  return text + " in " + to_string(variant.dtype) + ", placement " + std::to_string(variant.placement);
}

}  // namespace

void check(const std::vector<Case>& cases, Effort effort) {
  ASSERT_FALSE(cases.empty());
  std::uint64_t seed = 0;
  int turn = 0;
  for (const Case& test : cases) {
    for (const Variant& variant : variants_of(test, effort, turn++)) {
      SCOPED_TRACE(describe(test, variant));
      EXPECT_EQ(error_from([&] { Trial(test, variant, ++seed).run(); }), std::nullopt);
    }
  }
}

}  // namespace kiln::test
