#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <utility>
#include <vector>

#include "kiln/ir/program.hpp"
#include "kiln/tensor/shapes.hpp"

namespace kiln {

struct LaunchOptions {
  /// An output's shape, and its dtype if it was declared without one. That dtype defaults to the widest among
  /// the inputs declared without a dtype, or to f32.
  struct Output {
    Output(const Shape& sizes, std::optional<DType> type = {}) : shape(sizes), dtype(type) {}
    Output(std::integral auto... sizes) : shape(sizes...) {}

    Shape shape;
    std::optional<DType> dtype;
  };

  /// How many threads run the program. It must be given.
  std::optional<std::int64_t> threads = {};
  /// The outputs may be omitted for a program from `ir::grad`.
  std::vector<Output> outputs = {};
  /// A value for each `Builder::scalar`, in the order of declaration.
  std::vector<Scalar> scalars = {};
};

namespace detail {

AnyTensors launch(Executor& executor, const kiln::ir::Program& program, AnyTensors inputs,
                  const LaunchOptions& options);

}  // namespace detail

/// Runs `program` on the inputs' device, or on the default one if there are none, and returns its outputs.
/// Their gradients are derived by `ir::grad` when `backward` needs them.
template <class B>
std::vector<Tensor<B>> launch(const ir::Program& program, const std::vector<Tensor<B>>& inputs,
                              const LaunchOptions& options) {
  detail::AnyTensors erased;
  for (const Tensor<B>& input : inputs) erased.push_back(detail::erase(input));
  detail::Executor& executor =
      erased.empty() ? detail::executor<B>(B::default_device()) : erased[0].executor();
  return detail::wrap_each<B>(detail::launch(executor, program, std::move(erased), options));
}

template <class B = Default>
std::vector<Tensor<B>> launch(const ir::Program& program, std::initializer_list<Tensor<B>> inputs,
                              const LaunchOptions& options) {
  return launch(program, std::vector(inputs), options);
}

}  // namespace kiln
