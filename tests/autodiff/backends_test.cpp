// Backends that are named at compile time, and one that a user wrote.
#include <map>

#include "kiln/cpu.hpp"
#include "support/checks.hpp"

namespace kiln::test {
namespace {

/// Counts the ops that pass through it.
template <Backend B>
struct Counting {
  using Device = typename B::Device;
  using Handle = typename B::Handle;

  static inline std::map<std::string_view, int> counts;

  static Device default_device() { return B::default_device(); }
  static std::string name(const Device& device) { return "counting " + B::name(device); }
  static void sync(const Device& device) { B::sync(device); }
  static Handle upload(const Device& device, const TensorSpec& spec, std::span<const std::byte> source) {
    return B::upload(device, spec, source);
  }
  static void download(const Device& device, const Handle& handle, std::span<std::byte> target) {
    B::download(device, handle, target);
  }
  static ops::Results<Handle> run(const Device& device, const ops::Call& call, std::span<Handle> inputs) {
    ++counts[ops::name(call.op)];
    return B::run(device, call, inputs);
  }
};

static_assert(Backend<Cpu> && Backend<Dispatch> && Backend<Default> && Backend<Counting<Autodiff<Cpu>>>);
static_assert(!Backend<int> && !Differentiable<Cpu> && Differentiable<Autodiff<Counting<Cpu>>>);

using Floats = std::vector<float>;

template <Backend B>
Tensor<B> squared_error(const Tensor<B>& w) {
  return sum(square(matmul(tensor<B>({{1.0, 2.0}}), w) - 1));
}

TEST(StaticBackends, ComputeWithoutAutodiff) {
  const Tensor<Cpu> error = squared_error(ones<Cpu>({2, 1}));
  EXPECT_EQ(error.item<float>(), 4);
  EXPECT_FALSE(error.requires_grad());
  EXPECT_EQ(to_string(error), "tensor(4., dtype=f32, device=cpu)");
}

TEST(StaticBackends, TrainAModule) {
  using B = Autodiff<Cpu>;
  struct Model {
    nn::Parameter<B> w{ones<B>({2, 1})};
    KILN_MODULE(w);
  } model;
  optim::Sgd optimizer(nn::parameters(model), {.lr = 0.25});
  optimizer.step(squared_error(model.w.value()).backward());
  EXPECT_EQ(model.w.value().to_vector<float>(), (Floats{0, -1}));
}

TEST(StaticBackends, ADecoratorUnderAutodiffSeesTheBackwardPass) {
  using B = Autodiff<Counting<Cpu>>;
  std::map<std::string_view, int>& counts = Counting<Cpu>::counts;
  counts.clear();
  const Tensor<B> w = ones<B>({2, 1}).require_grad();
  const Tensor<B> error = squared_error(w);
  EXPECT_EQ(counts["matmul"], 1);
  EXPECT_EQ(error.backward()[w].to_vector<float>(), (Floats{4, 8}));
  EXPECT_EQ(counts["matmul"], 2);
}

}  // namespace
}  // namespace kiln::test
