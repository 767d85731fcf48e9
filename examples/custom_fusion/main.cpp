// Adds an optimization to the CPU's fusion registry from outside the library: it computes (A B) C as A (B C)
// where that takes fewer operations, as it does for a low-rank A B.

#include <cstdio>
#include <iostream>
#include <kiln/cpu.hpp>
#include <kiln/kiln.hpp>
#include <memory>
#include <variant>

using namespace kiln;

namespace {

class Reassociation final : public fusion::Optimization {
 public:
  void run(fusion::Context& context) const override {
    const fusion::Group::Node& first = context.group().nodes[0];
    const fusion::Group::Node& second = context.group().nodes[1];
    const Tensor<Cpu> a = context.get<Cpu>(first.inputs[0]);
    const Tensor<Cpu> b = context.get<Cpu>(first.inputs[1]);
    const Tensor<Cpu> c = context.get<Cpu>(second.inputs[1]);
    context.set(second.results[0], matmul(a, matmul(b, c)));
  }

  /// The group says everything, so there is nothing to save.
  std::vector<std::byte> save() const override { return {}; }

  std::string describe(const fusion::Group& /*group*/) const override { return "a @ (b @ c)"; }
};

class ReassociationFuser final : public fusion::Fuser {
 public:
  bool handles(const ops::Op& op) const override { return std::holds_alternative<ops::Matmul>(op); }

  /// One product, or a second whose left factor is the first, which nothing else needs.
  bool accept(const fusion::Group& group) override {
    if (group.nodes.size() != 2) return group.nodes.size() == 1;
    const std::size_t inner = group.nodes[0].results[0];
    const std::vector<std::size_t>& factors = group.nodes[1].inputs;
    return factors[0] == inner && factors[1] != inner && !group.values[inner].is_output();
  }

  int score(const fusion::Group& group) const override {
    if (group.nodes.size() != 2) return 0;
    const Shape a = group.values[group.nodes[0].inputs[0]].spec.shape;
    const Shape c = group.values[group.nodes[1].inputs[1]].spec.shape;
    const std::int64_t as_written = a[-2] * c[-2] * (a[-1] + c[-1]);
    const std::int64_t reassociated = a[-1] * c[-1] * (a[-2] + c[-2]);
    // More than the built-in fusers score for a product, so that this one wins.
    return reassociated < as_written ? 10 : 0;
  }

  std::unique_ptr<fusion::Optimization> finish(const fusion::Group& /*group*/) override {
    return std::make_unique<Reassociation>();
  }
};

class ReassociationProvider final : public fusion::Provider {
 public:
  std::string name() const override { return "reassociate"; }

  std::unique_ptr<fusion::Fuser> make_fuser() const override {
    return std::make_unique<ReassociationFuser>();
  }

  std::unique_ptr<fusion::Optimization> restore(std::uint32_t /*version*/,
                                                std::span<const std::byte> /*bytes*/) const override {
    return std::make_unique<Reassociation>();
  }
};

}  // namespace

int main() try {
  set_default_device(Device("cpu"));
  fusion::registry<Cpu>().add(std::make_shared<ReassociationProvider>());

  const Tensor<> a = randn({2000, 4});
  const Tensor<> b = randn({4, 2000});
  const Tensor<> c = randn({2000, 8});
  sync(default_device());

  fusion::set_log(&std::cout);
  const Tensor<> product = matmul(matmul(a, b), c);
  sync(default_device());
  fusion::set_log(nullptr);
  const std::int64_t peak = stats(default_device()).peak_bytes_in_use;

  // A product that a variable holds must be stored, so this one runs as written.
  const Tensor<> ab = matmul(a, b);
  const auto error = (amax(abs(product - matmul(ab, c))) / amax(abs(product))).item<double>();
  std::printf("peak memory %.2f MB, and %.2f MB as written; relative difference %.1e\n",
              static_cast<double>(peak) / 1e6,
              static_cast<double>(stats(default_device()).peak_bytes_in_use) / 1e6, error);
  return peak < ab.numel() && error < 1e-5 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
