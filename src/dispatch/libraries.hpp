#pragma once

#include <functional>
#include <span>
#include <string_view>

#include "kiln/ops/any_tensor.hpp"
#include "runtime/engine.hpp"
#include "runtime/library_problems.hpp"

// The ways in which a primitive's `compute` reaches the built-in backends' numerical libraries.
namespace kiln::detail {

/// Whether the executor is the engine of the CPU backend, or of any backend that runs kernels.
bool is_host(const Executor& executor);
bool runs_kernels(const Executor& executor);

/// Runs `compute` on copies of the inputs on the CPU, and copies its results back. A profile lists that as
/// "`name` on the host".
AnyTensors on_host(std::string_view name, const AnyTensors& inputs,
                   const std::function<AnyTensors(AnyTensors&)>& compute);

/// Each returns nothing unless the inputs' device has a library that takes the problem. The CPU's takes every
/// `MatrixProblem`. A profile lists the call as `name`.
AnyTensors by_library(std::string_view name, const runtime::MatrixProblem& problem, const AnyTensors& inputs);
AnyTensors by_library(const runtime::FourierProblem& problem, const AnyTensor& input,
                      const TensorSpec& result);

/// Runs `call` on the arrays of the inputs, whose executor is an engine, as one entry of a profile.
AnyTensors run_on_arrays(
    std::string_view name, const AnyTensors& inputs,
    const std::function<runtime::Arrays(runtime::Engine&, std::span<const runtime::ArrayRef>)>& call);

}  // namespace kiln::detail
