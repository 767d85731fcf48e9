#pragma once

#include <set>
#include <string>
#include <vector>

#include "io/onnx/file/proto.hpp"
#include "io/onnx/program.hpp"

namespace kiln::detail::onnx {

/// A tensor of the file that has not been read yet.
struct Stored {
  Slot slot;
  const proto::Tensor* tensor;
  /// Empty for the value of a `Constant` node.
  std::string_view name;
};

struct Lowered {
  Program program;
  std::vector<Stored> stored;
  io::OnnxSummary summary;
};

/// Inlines functions, turns names into slots and looks up the ops. A program with missing ops cannot run.
Lowered lower(const proto::Model& model, const UserOps& user_ops);

}  // namespace kiln::detail::onnx
