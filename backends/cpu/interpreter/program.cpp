#include "cpu/interpreter/program.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <vector>

#include "core/arithmetic.hpp"
#include "core/fail.hpp"
#include "cpu/interpreter/atomics.hpp"
#include "cpu/scratch.hpp"
#include "cpu/thread_pool.hpp"

namespace kiln::detail::cpu {
namespace {

using ir::Statement;
using Buffer = ir::DeviceProgram::Buffer;
using Statements = std::vector<Statement>;

/// A program with a place in the scratch memory for each of its values and workgroup buffers.
struct PlacedProgram {
  PlacedProgram(const ir::DeviceProgram& source, Bounds checking)
      : program(source), bounds(checking), spare_offsets(source.values.size()) {
    for (const DType type : program.values) value_offsets.push_back(reserve_tile(type));
    for (const Buffer& buffer : program.buffers) {
      buffer_offsets.push_back(reserve(bytes_of(buffer)));
    }
    lanes_offset = reserve_tile(DType::i32);
    differences_offset = reserve_tile(DType::i32);
    masks_offset = reserve((survey(program.body) + 1) * static_cast<std::size_t>(program.workgroup_size));
  }

  /// A per-thread buffer takes one tile for each of its elements.
  std::size_t bytes_of(const Buffer& buffer) const {
    return buffer.size * size_of(buffer.dtype) *
           (buffer.kind == Buffer::Kind::thread ? program.workgroup_size : 1);
  }

  ir::DeviceProgram program;
  Bounds bounds;
  std::vector<std::size_t> value_offsets;
  /// A loop-carried value has a second tile, because its old value may be another's next value.
  std::vector<std::size_t> spare_offsets;
  std::vector<std::size_t> buffer_offsets;
  /// A tile of lane numbers, and a tile in which `is_consecutive` subtracts them from positions.
  std::size_t lanes_offset = 0;
  std::size_t differences_offset = 0;
  /// One mask for each depth of nesting.
  std::size_t masks_offset = 0;
  std::size_t scratch_bytes = 0;
  std::int64_t statements = 0;

 private:
  std::size_t reserve(std::size_t bytes) {
    const std::size_t offset = scratch_bytes;
    scratch_bytes += round_up(bytes, cache_line_bytes);
    return offset;
  }

  std::size_t reserve_tile(DType type) { return reserve(program.workgroup_size * size_of(type)); }

  /// Reserves the spare tiles, and returns how deeply blocks nest.
  std::size_t survey(const Statements& block) {
    std::size_t depth = 0;
    for (const Statement& statement : block) {
      ++statements;
      if (statement.kind != Statement::Kind::loop && statement.kind != Statement::Kind::branch) continue;
      for (const int value : statement.results) spare_offsets[value] = reserve_tile(program.values[value]);
      depth = std::max(depth, survey(statement.body) + 1);
    }
    return depth;
  }
};

/// Runs one workgroup after another in the same scratch memory.
class Workgroup {
 public:
  Workgroup(const Kernels& kernels, const PlacedProgram& placed, std::span<const runtime::Binding> buffers,
            std::span<const ir::Word> arguments, std::byte* scratch)
      : kernels_(kernels),
        placed_(placed),
        program_(placed.program),
        arguments_(arguments),
        scratch_(scratch) {
    // Lanes that are masked off still compute, so they must hold valid values.
    std::memset(scratch, 0, placed.scratch_bytes);
    std::memset(scratch + placed.masks_offset, 1, program_.workgroup_size);
    auto* const numbers = reinterpret_cast<std::int32_t*>(scratch + placed.lanes_offset);
    std::iota(numbers, numbers + program_.workgroup_size, 0);
    std::size_t given = 0;
    for (std::size_t i = 0; i < program_.buffers.size(); ++i) {
      const Buffer& buffer = program_.buffers[i];
      buffers_.push_back(buffer.is_bound()
                             ? buffers[given++]
                             : runtime::Binding{scratch + placed.buffer_offsets[i], placed.bytes_of(buffer)});
    }
    set_fixed_values(program_.body);
  }

  void run(std::int64_t number) {
    number_ = static_cast<std::int32_t>(number);
    execute(program_.body,
            {reinterpret_cast<std::uint8_t*>(scratch_ + placed_.masks_offset), program_.workgroup_size});
  }

 private:
  struct Mask {
    std::uint8_t* active;
    /// All lanes from this index on are inactive.
    std::int64_t lanes;
  };

  std::byte* tile(int value) const { return scratch_ + placed_.value_offsets[value]; }
  DType type(int value) const { return program_.values[value]; }
  MapLoop loop_of(ir::Fn fn, DType dtype) const { return kernels_.function(fn).map[dtype]; }

  void fill(int value, const void* element) const {
    kernels_.fill(type(value), tile(value), program_.workgroup_size, element);
  }

  void copy(int value, const std::byte* source, std::int64_t lanes) const {
    std::memcpy(tile(value), source, lanes * size_of(type(value)));
  }

  /// Fills in the values that are the same in every workgroup.
  void set_fixed_values(const Statements& block) const {
    for (const Statement& statement : block) {
      if (statement.kind == Statement::Kind::constant) {
        fill(statement.results[0], &statement.immediate);
      } else if (statement.kind == Statement::Kind::argument) {
        fill(statement.results[0], &arguments_[statement.immediate]);
      } else if (statement.kind == Statement::Kind::local) {
        copy(statement.results[0], scratch_ + placed_.lanes_offset, program_.workgroup_size);
      }
      set_fixed_values(statement.body);
    }
  }

  void execute(const Statements& block, const Mask mask) const {
    for (const Statement& statement : block) {
      switch (statement.kind) {
        case Statement::Kind::constant:
        case Statement::Kind::argument:
        case Statement::Kind::local:
        case Statement::Kind::barrier: break;
        case Statement::Kind::bits_of:
        case Statement::Kind::dot_bytes: fail("cpu: the program has a statement that is only for GPUs");
        case Statement::Kind::workgroup: fill(statement.results[0], &number_); break;
        case Statement::Kind::apply:
        case Statement::Kind::convert: compute(statement, mask); break;
        case Statement::Kind::load: load(statement, mask); break;
        case Statement::Kind::store: store(statement, mask); break;
        case Statement::Kind::atomic: atomic(statement, mask); break;
        case Statement::Kind::branch: branch(statement, mask); break;
        case Statement::Kind::loop: loop(statement, mask); break;
        case Statement::Kind::shuffle_xor: shuffle(statement); break;
      }
    }
  }

  void compute(const Statement& statement, const Mask mask) const {
    const void* operands[3] = {};
    for (std::size_t i = 0; i < statement.operands.size(); ++i) operands[i] = tile(statement.operands[i]);
    const DType from = type(statement.operands.back());
    const MapLoop map = statement.kind == Statement::Kind::apply
                            ? loop_of(statement.fn, from)
                            : kernels_.elements[statement.dtype].convert_from[from];
    map(mask.lanes, tile(statement.results[0]), operands[0], operands[1], operands[2]);
  }

  /// Checks that each active lane may access `width` elements.
  void check_bounds(const Statement& statement, std::size_t width, const Mask mask) const {
    if (placed_.bounds == Bounds::trusted) return;
    const Buffer& buffer = program_.buffers[statement.immediate];
    const auto size = static_cast<std::int64_t>(
        buffer.is_bound() ? buffers_[statement.immediate].bytes / size_of(buffer.dtype) : buffer.size);
    const auto check = [&](const auto* positions) {
      for (std::int64_t lane = 0; lane < mask.lanes; ++lane) {
        const std::int64_t at = positions[lane];
        if (mask.active[lane] != 0 && (at < 0 || at + static_cast<std::int64_t>(width) > size))
          fail("{}: position {} is outside {}, which has {} elements", program_.name, at, buffer.name, size);
      }
    };
    const int position = statement.operands[0];
    if (type(position) == DType::i32) return check(reinterpret_cast<const std::int32_t*>(tile(position)));
    check(reinterpret_cast<const std::int64_t*>(tile(position)));
  }

  std::int64_t position_in(int value, std::int64_t lane) const {
    if (type(value) == DType::i32) return reinterpret_cast<const std::int32_t*>(tile(value))[lane];
    return reinterpret_cast<const std::int64_t*>(tile(value))[lane];
  }

  /// Whether all lanes hold the same value. The last lane is always active, so that value is valid.
  static bool is_uniform(const std::byte* tile, DType dtype, const Mask mask) {
    return std::memcmp(tile, tile + size_of(dtype), (mask.lanes - 1) * size_of(dtype)) == 0;
  }
  bool is_uniform(int value, const Mask mask) const { return is_uniform(tile(value), type(value), mask); }

  /// Whether all lanes are active, and their positions follow each other.
  bool is_consecutive(int position, const Mask mask) const {
    const std::int64_t last = mask.lanes - 1;
    if (type(position) != DType::i32 || position_in(position, last) - position_in(position, 0) != last)
      return false;
    std::byte* const differences = scratch_ + placed_.differences_offset;
    loop_of(ir::Fn::sub, DType::i32)(mask.lanes, differences, tile(position), scratch_ + placed_.lanes_offset,
                                     nullptr);
    return is_uniform(differences, DType::i32, mask) && std::memchr(mask.active, 0, mask.lanes) == nullptr;
  }

  std::byte* first_element(const Statement& access) const {
    return buffers_[access.immediate].address +
           position_in(access.operands[0], 0) * size_of(program_.buffers[access.immediate].dtype);
  }

  /// Loads `value` from a per-thread buffer, or stores it there.
  void access_own(const Statement& statement, int value, const Mask mask) const {
    const bool loads = statement.kind == Statement::Kind::load;
    const int position = statement.operands[0];
    const std::size_t bytes = size_of(type(value));
    const auto tile_at = [&](std::int64_t lane) {
      return buffers_[statement.immediate].address +
             position_in(position, lane) * program_.workgroup_size * bytes;
    };
    if (program_.buffers[statement.immediate].size == 1 || is_uniform(position, mask)) {
      std::byte* const held = tile_at(mask.lanes - 1);
      if (loads) return copy(value, held, mask.lanes);
      return loop_of(ir::Fn::where, type(value))(mask.lanes, held, mask.active, tile(value), held);
    }
    for (std::int64_t lane = 0; lane < mask.lanes; ++lane) {
      if (mask.active[lane] == 0) continue;
      std::byte* const held = tile_at(lane) + lane * bytes;
      std::byte* const own = tile(value) + lane * bytes;
      std::memcpy(loads ? own : held, loads ? held : own, bytes);
    }
  }

  void atomic(const Statement& statement, const Mask mask) const {
    check_bounds(statement, 1, mask);
    const int position = statement.operands[0];
    update_atomically(
        statement.fn, statement.dtype, mask.lanes, mask.active, buffers_[statement.immediate].address,
        [&](std::int64_t lane) { return position_in(position, lane); }, tile(statement.operands[1]),
        statement.results.empty() ? nullptr : tile(statement.results[0]));
  }

  /// The next workgroup usually reads the next run, which then arrives while this one computes.
  static void prefetch_after(const std::byte* run, std::int64_t bytes) {
    for (std::int64_t offset = bytes; offset < 2 * bytes; offset += cache_line_bytes)
      __builtin_prefetch(run + offset);
  }

  void load(const Statement& statement, const Mask mask) const {
    check_bounds(statement, statement.results.size(), mask);
    if (program_.buffers[statement.immediate].kind == Buffer::Kind::thread)
      return access_own(statement, statement.results[0], mask);
    const DType dtype = program_.buffers[statement.immediate].dtype;
    const int position = statement.operands[0];
    if (statement.results.size() == 1) {
      const bool is_run = is_consecutive(position, mask);
      const Block block{.inner = mask.lanes, .inner_stride = is_run ? 1 : 0};
      if (is_run)
        prefetch_after(first_element(statement), mask.lanes * static_cast<std::int64_t>(size_of(dtype)));
      if (is_run || is_uniform(position, mask))
        return kernels_.elements[dtype].load(tile(statement.results[0]), first_element(statement), block);
    }
    const MaskedLoop gather = kernels_.elements[dtype].gather[type(position)];
    for (std::size_t i = 0; i < statement.results.size(); ++i) {
      gather(mask.lanes, tile(statement.results[i]),
             buffers_[statement.immediate].address + i * size_of(dtype), tile(position), mask.active);
    }
  }

  void store(const Statement& statement, const Mask mask) const {
    check_bounds(statement, statement.operands.size() - 1, mask);
    if (program_.buffers[statement.immediate].kind == Buffer::Kind::thread)
      return access_own(statement, statement.operands[1], mask);
    const DType dtype = program_.buffers[statement.immediate].dtype;
    const int position = statement.operands[0];
    if (statement.operands.size() == 2 && is_consecutive(position, mask)) {
      return kernels_.elements[dtype].store(first_element(statement), tile(statement.operands[1]),
                                            {.inner = mask.lanes, .inner_stride = 1});
    }
    const MaskedLoop scatter = kernels_.elements[dtype].scatter[type(position)];
    for (std::size_t i = 0; i + 1 < statement.operands.size(); ++i) {
      scatter(mask.lanes, buffers_[statement.immediate].address + i * size_of(dtype),
              tile(statement.operands[i + 1]), tile(position), mask.active);
    }
  }

  /// The lanes of `mask` in which `condition` holds, kept in `target`.
  Mask narrow(const Mask mask, const void* condition, std::uint8_t* target) const {
    loop_of(ir::Fn::bitwise_and, DType::boolean)(mask.lanes, target, mask.active, condition, nullptr);
    const auto* const last = static_cast<const std::uint8_t*>(memrchr(target, 1, mask.lanes));
    return {target, last == nullptr ? 0 : last - target + 1};
  }

  void branch(const Statement& statement, const Mask mask) const {
    const Mask taken = narrow(mask, tile(statement.operands[0]), mask.active + program_.workgroup_size);
    if (taken.lanes > 0) execute(statement.body, taken);
  }

  void loop(const Statement& statement, const Mask outside) const {
    constexpr std::size_t bounds = 3;
    const int counter = statement.results[0];
    const std::span carried = std::span(statement.results).subspan(1);
    copy(counter, tile(statement.operands[0]), outside.lanes);
    for (std::size_t i = 0; i < carried.size(); ++i)
      copy(carried[i], tile(statement.operands[bounds + i]), outside.lanes);

    std::byte* const below_end = scratch_ + placed_.spare_offsets[counter];
    for (Mask mask = outside;;) {
      loop_of(ir::Fn::lt, type(counter))(mask.lanes, below_end, tile(counter), tile(statement.operands[1]),
                                         nullptr);
      mask = narrow(mask, below_end, outside.active + program_.workgroup_size);
      if (mask.lanes == 0) return;
      execute(statement.body, mask);
      carry(carried, statement.next, mask);
      loop_of(ir::Fn::add, type(counter))(mask.lanes, tile(counter), tile(counter),
                                          tile(statement.operands[2]), nullptr);
    }
  }

  /// Lanes that have left the loop keep their values.
  void carry(std::span<const int> carried, std::span<const int> next, const Mask mask) const {
    for (std::size_t i = 0; i < carried.size(); ++i) {
      loop_of(ir::Fn::where, type(carried[i]))(mask.lanes, scratch_ + placed_.spare_offsets[carried[i]],
                                               mask.active, tile(next[i]), tile(carried[i]));
    }
    for (const int value : carried) copy(value, scratch_ + placed_.spare_offsets[value], mask.lanes);
  }

  void shuffle(const Statement& statement) const {
    const std::size_t bytes = size_of(type(statement.results[0]));
    const auto lanes = static_cast<std::size_t>(program_.workgroup_size);
    for (std::size_t lane = 0; lane < lanes; ++lane) {
      const std::size_t partner = lane ^ statement.immediate;
      std::memcpy(tile(statement.results[0]) + lane * bytes,
                  tile(statement.operands[0]) + (partner < lanes ? partner : lane) * bytes, bytes);
    }
  }

  const Kernels& kernels_;
  const PlacedProgram& placed_;
  const ir::DeviceProgram& program_;
  std::span<const ir::Word> arguments_;
  std::byte* scratch_;
  SmallVector<runtime::Binding, 8> buffers_;
  std::int32_t number_ = 0;
};

class InterpretedKernel final : public runtime::Kernel {
 public:
  InterpretedKernel(const Kernels& kernels, const ir::DeviceProgram& program, Bounds bounds)
      : kernels_(kernels), placed_(program, bounds) {}

  void launch(std::int64_t workgroups, std::span<const runtime::Binding> buffers,
              std::span<const ir::Word> arguments) const override {
    const std::int64_t grain = placed_.program.in_order
                                   ? workgroups
                                   : grain_for(placed_.statements * placed_.program.workgroup_size);
    parallel_for(workgroups, grain, [&](std::int64_t begin, std::int64_t end) {
      Scratch scratch(placed_.scratch_bytes);
      Workgroup workgroup(kernels_, placed_, buffers, arguments, scratch.data());
      for (std::int64_t number = begin; number < end; ++number) workgroup.run(number);
    });
  }

 private:
  const Kernels& kernels_;
  PlacedProgram placed_;
};

}  // namespace

std::unique_ptr<runtime::Kernel> interpret(const Kernels& kernels, const ir::DeviceProgram& program,
                                           Bounds bounds) {
  return std::make_unique<InterpretedKernel>(kernels, program, bounds);
}

}  // namespace kiln::detail::cpu
