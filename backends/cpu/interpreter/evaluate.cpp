#include "kiln/ir/evaluate.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "core/elements.hpp"
#include "core/fail.hpp"
#include "cpu/isa.hpp"

namespace kiln::ir {
namespace {

constexpr std::size_t tile_lanes = 256;
constexpr std::size_t most_operands = 3;

/// The CPU's loops take densely packed values, not one value per `Word`.
struct Tile {
  void pack(DType type, const Word* words, std::size_t lanes) {
    detail::visit_dtype(type, [&]<class T>(std::type_identity<T>) {
      for (std::size_t i = 0; i < lanes; ++i) std::memcpy(&bytes[i * sizeof(T)], &words[i], sizeof(T));
    });
  }

  void unpack(DType type, Word* words, std::size_t lanes) const {
    detail::visit_dtype(type, [&]<class T>(std::type_identity<T>) {
      for (std::size_t i = 0; i < lanes; ++i) {
        Word word = 0;
        std::memcpy(&word, &bytes[i * sizeof(T)], sizeof(T));
        words[i] = word;
      }
    });
  }

  alignas(Word) std::array<std::byte, tile_lanes * sizeof(Word)> bytes;
};

template <class T>
using Computed =
    std::conditional_t<detail::HalfElement<T>, float,
                       std::conditional_t<(sizeof(T) < 4) && !std::is_same_v<T, bool>, std::int32_t, T>>;

[[noreturn]] void fail_operands(std::size_t expected, std::size_t got) {
  detail::fail("evaluate: expected {} operands, got {}", expected, got);
}

detail::cpu::MapLoop loop_for(const DeviceProgram& program, const Statement& statement) {
  const detail::cpu::Kernels& kernels = detail::cpu::best_kernels();
  const bool converts = statement.kind == Statement::Kind::convert;
  const int count = converts ? 1 : detail::ir::info(statement.fn).operands;
  if (std::ssize(statement.operands) != count)
    fail_operands(static_cast<std::size_t>(count), statement.operands.size());
  const DType from = program.values[statement.operands.back()];
  const detail::cpu::MapLoop loop = converts ? kernels.elements[statement.dtype].convert_from[from]
                                             : kernels.function(statement.fn).map[from];
  if (loop == nullptr) detail::fail("evaluate: the statement does not take operands of {}", from);
  return loop;
}

}  // namespace

void evaluate(const DeviceProgram& program, const Statement& statement, std::span<const Word* const> operands,
              std::span<Word> results) {
  using Kind = Statement::Kind;
  if (statement.kind == Kind::constant) return std::fill(results.begin(), results.end(), statement.immediate);
  if (statement.kind == Kind::atomic) {
    if (operands.size() != 2) fail_operands(2, operands.size());
    const int value = statement.operands[1];
    if (statement.fn == Fn::copy)
      return static_cast<void>(std::copy_n(operands[1], results.size(), results.begin()));
    return evaluate(program,
                    {.kind = Kind::apply, .fn = statement.fn, .operands = {value, value}, .results = {value}},
                    operands, results);
  }
  if (statement.kind != Kind::apply && statement.kind != Kind::convert) {
    detail::fail(
        "evaluate: expected a constant, an apply, a convert or an atomic, got a statement of kind {} in {}",
        static_cast<int>(statement.kind), program.name);
  }
  const detail::cpu::MapLoop loop = loop_for(program, statement);
  if (operands.size() != statement.operands.size()) fail_operands(statement.operands.size(), operands.size());

  std::array<Tile, most_operands> sources;
  Tile target;
  for (std::size_t first = 0; first < results.size(); first += tile_lanes) {
    const std::size_t lanes = std::min(tile_lanes, results.size() - first);
    for (std::size_t i = 0; i < operands.size(); ++i)
      sources[i].pack(program.values[statement.operands[i]], operands[i] + first, lanes);
    loop(static_cast<std::int64_t>(lanes), target.bytes.data(), sources[0].bytes.data(),
         sources[1].bytes.data(), sources[2].bytes.data());
    target.unpack(program.values[statement.results[0]], &results[first], lanes);
  }
}

Word load_element(DType dtype, const std::byte* address) {
  return detail::visit_dtype(dtype, [&]<class T>(std::type_identity<T>) {
    T element;
    std::memcpy(&element, address, sizeof(T));
    const auto widened = detail::convert_element<Computed<T>>(element);
    Word word = 0;
    std::memcpy(&word, &widened, sizeof(widened));
    return word;
  });
}

void store_element(DType dtype, std::byte* address, Word value) {
  detail::visit_dtype(dtype, [&]<class T>(std::type_identity<T>) {
    Computed<T> widened;
    std::memcpy(&widened, &value, sizeof(widened));
    const T element = detail::convert_element<T>(widened);
    std::memcpy(address, &element, sizeof(T));
  });
}

}  // namespace kiln::ir
