#pragma once

#include <span>
#include <string_view>

#include "io/onnx/program.hpp"

namespace kiln::detail::onnx {

/// Null if Kiln lacks the op. One outside ONNX's own domain is named "domain.Op".
const Operator* find_operator(std::string_view name);

/// Calls the node's `user_op`.
extern const Operator user_operator;

// Each family has a file.
std::span<const Operator> activations_ops();
std::span<const Operator> attention_ops();
std::span<const Operator> control_ops();
std::span<const Operator> convolutions_ops();
std::span<const Operator> creation_ops();
std::span<const Operator> detection_ops();
std::span<const Operator> elementwise_ops();
std::span<const Operator> indexing_ops();
std::span<const Operator> losses_ops();
std::span<const Operator> norms_ops();
std::span<const Operator> pools_ops();
std::span<const Operator> products_ops();
std::span<const Operator> quantization_ops();
std::span<const Operator> recurrent_ops();
std::span<const Operator> reductions_ops();
std::span<const Operator> resize_ops();
std::span<const Operator> sequences_ops();
std::span<const Operator> shapes_ops();
std::span<const Operator> signal_ops();

}  // namespace kiln::detail::onnx
