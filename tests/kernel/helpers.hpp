#pragma once

#include <functional>
#include <string>
#include <vector>

#include "kiln/ir.hpp"
#include "support/checks.hpp"
#include "support/devices.hpp"

namespace kiln::test {

using ir::Builder;
using ir::Value;
using Numbers = std::vector<double>;

inline Tensor<> reals(const Numbers& values, DType dtype = DType::f32) {
  return to_tensor({{values.size()}, values}, dtype);
}

/// A kernel from the input `x` to the output `out`.
inline ir::Program mapping(const std::function<void(Builder&, const ir::Input&, const ir::Output&)>& write,
                           const ir::KernelOptions& options = {}) {
  const auto declare_and_write = [&](Builder& k) {
    const ir::Input x = k.input("x");
    write(k, x, k.output("out"));
  };
  return ir::kernel("mapping", declare_and_write, options);
}

/// With a thread for each element of `x`, into as many elements.
inline Tensor<> map_with(const ir::Program& program, const Tensor<>& x) {
  return launch(program, {x}, {.threads = x.numel(), .outputs = {x.shape()}})[0];
}

}  // namespace kiln::test
