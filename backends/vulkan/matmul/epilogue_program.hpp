#pragma once

#include <cstdint>
#include <vector>

#include "codegen/parameters.hpp"
#include "runtime/run/open_product.hpp"
#include "vulkan/matmul/tiling.hpp"

namespace kiln::detail::vulkan {

/// An epilogue as a program whose workgroups take one tile of the product each, counted row by row. A
/// product's shader runs it once it has stored its tile, and so reads that back from the cache. The nest thus
/// knows nothing of the cooperative matrices' layout, and has their registers for its loads.
class EpilogueProgram {
 public:
  /// Whether the device can run it, and every position fits 32 bits.
  static bool suits(const runtime::OpenProduct& open, const Capabilities& device);

  /// Allocates the epilogue's partial results.
  EpilogueProgram(const runtime::OpenProduct& open, const Tiling& tiling, const Capabilities& device);

  /// Its key has all that the program depends on, but for the nest and the tiling.
  const ParameterList& parameters() const { return parameters_; }
  ir::DeviceProgram emit() const;

 private:
  class Emitter;

  struct Operand {
    ParameterList::Buffer buffer{};
    ParameterList::Number row_stride{};
    /// Only an index has it.
    ParameterList::Number start{};
  };

  void add_operand(std::size_t number, const runtime::MatrixProduct& product, std::int64_t parts);

  const runtime::Epilogue& epilogue_;
  Tiling tiling_;
  int threads_;
  /// A thread has `width_` adjacent columns, and `lanes_` threads share a row of a patch. The `subgroup_`
  /// threads of a subgroup combine their reductions.
  int width_;
  int subgroup_;
  int lanes_;

  ParameterList parameters_;
  ParameterList::Number rows_;
  ParameterList::Number columns_;
  std::vector<Operand> operands_;
  SmallVector<ParameterList::Number, 4> arguments_;
};

}  // namespace kiln::detail::vulkan
