#pragma once

#include <cstddef>
#include <cstdint>

#include "kiln/core/dtype.hpp"
#include "kiln/ir/functions.hpp"

// What the sources in simd/ offer, once for each instruction set. All of it is single-threaded.
//
// A tile is a packed array of a compute type, with one lane for each point. A bool is a byte, 0 or 1.
namespace kiln::detail::cpu {

template <class T>
struct PerDType {
  T entries[dtype_count] = {};

  T& operator[](DType dtype) { return entries[static_cast<int>(dtype)]; }
  const T& operator[](DType dtype) const { return entries[static_cast<int>(dtype)]; }
};

/// The memory behind a tile: lane `o * inner + i` is element `o * outer_stride + i * inner_stride`.
struct Block {
  std::int64_t outer = 1;
  std::int64_t inner = 1;
  std::int64_t outer_stride = 0;
  std::int64_t inner_stride = 0;

  std::int64_t lanes() const { return outer * inner; }
  bool is_packed() const {
    return (inner_stride == 1 || inner == 1) && (outer_stride == inner || outer == 1);
  }
};

/// Lane by lane. The result may be an operand whose elements have its size. Unused operands are not read.
using MapLoop = void (*)(std::int64_t lanes, void* result, const void* a, const void* b, const void* c);

/// Copies between a tile and a block, widening or narrowing.
using MoveLoop = void (*)(void* target, const void* source, const Block& block);

/// Combines a tile of `outer` by `inner` lanes into `totals`, along one of its two axes.
using FoldLoop = void (*)(void* totals, const void* tile, std::int64_t outer, std::int64_t inner);

/// Copies between a tile and the elements at `positions`, in the lanes where `mask` is set.
using MaskedLoop = void (*)(std::int64_t lanes, void* target, const void* source, const void* positions,
                            const std::uint8_t* mask);

struct FunctionLoops {
  /// By the operands' compute type; null where the function is undefined.
  PerDType<MapLoop> map;
  /// Only add, maximum and minimum have these. `fold_inner` leaves `outer` totals, and `fold_outer` `inner`.
  PerDType<FoldLoop> fold_inner;
  PerDType<FoldLoop> fold_outer;
};

/// The loops for one dtype in memory.
struct ElementLoops {
  MoveLoop load = nullptr;
  MoveLoop store = nullptr;
  /// By the type of the positions, i32 or i64.
  PerDType<MaskedLoop> gather;
  PerDType<MaskedLoop> scatter;
  /// By the operand's compute type: converts to this dtype, then widens again.
  PerDType<MapLoop> convert_from;
};

struct Kernels {
  FunctionLoops functions[ir::function_count];
  PerDType<ElementLoops> elements;
  /// Fills an i64 tile with the positions of a block's elements.
  void (*positions)(void* tile, std::int64_t start, const Block& block) = nullptr;

  const FunctionLoops& function(ir::Fn fn) const { return functions[static_cast<int>(fn)]; }
  FunctionLoops& function(ir::Fn fn) { return functions[static_cast<int>(fn)]; }

  /// Sets `lanes` lanes to the value of the compute type `dtype` at `value`.
  void fill(DType dtype, void* tile, std::int64_t lanes, const void* value) const {
    elements[dtype].load(tile, value, {.inner = lanes});
  }
};

}  // namespace kiln::detail::cpu
