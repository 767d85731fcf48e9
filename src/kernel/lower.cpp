#include "kernel/lower.hpp"

#include <algorithm>
#include <cctype>
#include <limits>
#include <map>
#include <optional>
#include <ranges>

#include "core/fail.hpp"
#include "ir/program_builder.hpp"

namespace kiln::detail::kernel {
namespace {

using Kind = Node::Kind;
using ir::Expr;
using Memory = ir::ProgramBuilder::Buffer;
using MemoryKind = ir::DeviceProgram::Buffer::Kind;

/// A user's name may be a keyword of the target language, or contain characters that it forbids.
std::string safe_name(std::string_view prefix, std::string name) {
  std::erase_if(name, [](unsigned char c) { return c >= 0x80 || std::isalnum(c) == 0; });
  return std::string(prefix) + name;
}

class Lowering {
 public:
  explicit Lowering(const Variant& variant)
      : variant_(variant),
        program_(*variant.program),
        definition_(program_.definition),
        builder_(safe_name("user", definition_.name), definition_.workgroup_size),
        values_(definition_.nodes.size()) {}

  ir::DeviceProgram finish() {
    const Expr threads = builder_.argument("threads", DType::i32);
    thread_ = builder_.workgroup() * definition_.workgroup_size + builder_.local();
    for (Id id = 0; id < std::ssize(values_); ++id) {
      if (program_.is_live[id] && definition_.nodes[id].is_leaf()) values_[id] = leaf(id);
    }
    declare_memory();
    if (variant_.may_fault()) {
      report_ = builder_.buffer({"report", DType::i32, MemoryKind::output});
      fault_ = builder_.buffer({"fault", DType::i32, MemoryKind::thread, 2});
      builder_.store(fault_, 0, {none});
      builder_.store(fault_, 1, {0});
    }
    clear_shared_memory();

    const auto run_thread = [&] {
      start_registers();
      run(definition_.body);
      store_registers();
      if (variant_.may_fault()) report_fault();
    };
    program_.has_barrier ? run_thread() : builder_.branch(thread_ < threads, run_thread);
    ir::DeviceProgram program = builder_.finish();
    program.may_overflow = true;
    program.in_order = variant_.in_order;
    return program;
  }

 private:
  /// A buffer in registers. If no loop or branch touches it, its cells are plain values.
  struct Cells {
    std::optional<Memory> memory;
    ir::Exprs values;
  };

  DType type_in(Id buffer) const { return variant_.type_of(definition_.buffers[buffer].type()); }
  DType type_of(Id id) const { return variant_.type_of(definition_.nodes[id].type); }
  const Placement& home_of(Id buffer) const { return variant_.homes[buffer]; }
  Expr size_of_buffer(Id buffer) const { return values_[definition_.buffers[buffer].size]; }

  Expr leaf(Id id) {
    const Node& node = definition_.nodes[id];
    if (node.is_argument()) return builder_.argument(fmt::format("argument{}", id), type_of(id));
    if (node.kind == Kind::constant) return builder_.typed(Expr::of(node.value()), type_of(id));
    return node.kind == Kind::thread  ? thread_
           : node.kind == Kind::local ? builder_.local()
                                      : builder_.workgroup();
  }

  void declare_cells(Id id, std::string name) {
    Cells& cells = registers_[id];
    const auto is_outermost = [&](Id access) { return definition_.nodes[access].parent == none; };
    if (home_of(id).is_safe && std::ranges::all_of(program_.uses[id].accesses, is_outermost)) {
      cells.values.resize(home_of(id).cells);
    } else {
      cells.memory = builder_.buffer({std::move(name), type_in(id), MemoryKind::thread, home_of(id).cells});
    }
  }

  Expr get(Id buffer, int cell) {
    const Cells& cells = registers_.at(buffer);
    return cells.memory ? builder_.load(*cells.memory, cell)
                        : builder_.typed(cells.values[cell], type_in(buffer));
  }

  void set(Id buffer, int cell, const Expr& value) {
    Cells& cells = registers_.at(buffer);
    if (cells.memory) return builder_.store(*cells.memory, cell, {value});
    cells.values[cell] = value;
  }

  void declare_memory() {
    for (Id id = 0; id < std::ssize(definition_.buffers); ++id) {
      const Declaration& buffer = definition_.buffers[id];
      const Placement& home = home_of(id);
      const std::string name = safe_name(fmt::format("b{}n", id), buffer.name);
      if (home.kind == Placement::Kind::registers) declare_cells(id, name + "cells");
      if (variant_.is_bound(id)) {
        memory_[id] = builder_.buffer(
            {name, home.dtype,
             buffer.kind == Declaration::Kind::input ? MemoryKind::input : MemoryKind::output});
      } else if (!buffer.is_global() && home.kind != Placement::Kind::unused) {
        const auto size = static_cast<int>(buffer.size == none ? 1 : definition_.nodes[buffer.size].number);
        memory_[id] = builder_.buffer(
            {name, home.dtype,
             buffer.kind == Declaration::Kind::shared ? MemoryKind::workgroup : MemoryKind::thread, size});
      }
    }
  }

  void clear_shared_memory() {
    bool has_any = false;
    for (const Id id : definition_.buffers_of(Declaration::Kind::shared)) {
      if (!memory_.contains(id)) continue;
      has_any = true;
      builder_.loop(builder_.local(), size_of_buffer(id), definition_.workgroup_size, {},
                    [&](const Expr& position, const ir::Exprs& /*carried*/) {
                      builder_.store(memory_.at(id), position, {0});
                      return ir::Exprs();
                    });
    }
    if (has_any) builder_.barrier();
  }

  /// Calls `visit` with each cell of a register buffer and its position in memory, if that is in range.
  void for_each_cell(Id buffer, const std::function<void(int, const Expr&)>& visit) {
    const int cells = home_of(buffer).cells;
    for (int cell = 0; cell < cells; ++cell) {
      const Expr position = thread_ * cells + cell;
      if (home_of(buffer).is_safe) {
        visit(cell, position);
      } else {
        builder_.branch(position < size_of_buffer(buffer), [&] { visit(cell, position); });
      }
    }
  }

  void start_registers() {
    for (const Id id : registers_ | std::views::keys) {
      const Declaration& buffer = definition_.buffers[id];
      for (int cell = 0; cell < home_of(id).cells; ++cell)
        set(id, cell, buffer.start == Declaration::Start::ones ? 1 : 0);
      if (buffer.start != Declaration::Start::copy) continue;
      for_each_cell(id, [&](int cell, const Expr& position) {
        set(id, cell, builder_.convert(builder_.load(memory_.at(buffer.like), position), type_in(id)));
      });
    }
  }

  void store_registers() {
    for (const Id id : registers_ | std::views::keys) {
      if (memory_.contains(id))
        for_each_cell(id, [&](int cell, const Expr& position) { store(id, position, get(id, cell)); });
    }
  }

  // Only the thread that sets the flag writes the report, so that its buffer and index belong together.
  void report_fault() {
    const Expr buffer = builder_.load(fault_, 0);
    builder_.branch(buffer >= 0, [&] {
      builder_.branch(builder_.atomic(Fn::copy, report_, 0, 1) == 0, [&] {
        builder_.store(report_, 2, {buffer});
        builder_.store(report_, 3, {builder_.load(fault_, 1)});
      });
    });
  }

  /// Whether `index` lies in the buffer. The thread records its first failure in `fault_`.
  Expr check(Id buffer, const Expr& index) {
    const Expr is_inside = (index >= 0) & (index < builder_.convert(size_of_buffer(buffer), index.type()));
    builder_.branch((!is_inside) & (builder_.load(fault_, 0) < 0), [&] {
      using Limits = std::numeric_limits<std::int32_t>;
      builder_.store(fault_, 0, {buffer});
      builder_.store(
          fault_, 1,
          {builder_.convert(ir::apply(Fn::clamp, {index, Limits::min(), Limits::max()}), DType::i32)});
    });
    return is_inside;
  }

  void store(Id buffer, const Expr& position, const Expr& value) {
    builder_.store(memory_.at(buffer), position,
                   {builder_.convert(value, compute_type(home_of(buffer).dtype))});
  }

  /// The element's new value after a store, an atomic or a `take`.
  Expr updated(const Node& node, const Expr& old) {
    if (node.kind == Kind::take) return builder_.typed(0, variant_.type_of(node.type));
    const Expr& value = values_[node.operands.back()];
    return node.kind == Kind::store || node.fn == Fn::copy ? value : ir::apply(node.fn, {old, value});
  }

  Expr access_cell(const Node& node) {
    const auto cell = static_cast<int>(program_.polynomials[node.operands[0]].coefficient({}));
    const Expr old = node.reads() ? get(node.buffer, cell) : Expr();
    if (!node.writes()) return old;
    const DType dtype = home_of(node.buffer).dtype;
    const Expr value = updated(node, old);
    set(node.buffer, cell, is_floating(dtype) ? value : builder_.convert(value, dtype));
    return old;
  }

  Expr access(Id id) {
    const Node& node = definition_.nodes[id];
    const Placement& home = home_of(node.buffer);
    const Expr index = definition_.is_variable(node.buffer) ? Expr(0) : values_[node.operands[0]];
    const Expr is_inside = home.is_safe ? Expr(true) : check(node.buffer, index);
    if (home.kind == Placement::Kind::registers) return access_cell(node);

    // An out-of-range index has already failed the launch, so element 0 can stand in.
    const Expr position = builder_.convert(home.is_safe ? index : where(is_inside, index, 0), DType::i32);
    const Memory memory = memory_.at(node.buffer);
    if (node.reads() && node.writes() && home.kind != Placement::Kind::partitioned) {
      const bool takes = node.kind == Kind::take;
      return builder_.atomic(takes ? Fn::copy : node.fn, memory, position,
                             takes ? Expr(0) : values_[node.operands[1]], program_.is_used[id]);
    }
    const Expr old = node.reads() ? builder_.convert(builder_.load(memory, position), type_of(id)) : Expr();
    const auto write = [&] { store(node.buffer, position, updated(node, old)); };
    if (node.writes()) home.is_safe ? write() : builder_.branch(is_inside, write);
    return old;
  }

  void run_loop(Id id) {
    const Node& node = definition_.nodes[id];
    const Expr& begin = values_[node.operands[0]];
    const Expr& end = values_[node.operands[1]];
    builder_.loop(begin, end, 1, {}, [&](const Expr& counter, const ir::Exprs& /*carried*/) {
      values_[id] = node.number != 0 ? end - 1 - (counter - begin) : counter;
      run(node.body);
      return ir::Exprs();
    });
  }

  void run(const Block& block) {
    for (const Id id : block) {
      const Node& node = definition_.nodes[id];
      ir::Exprs operands;
      for (const Id operand : node.operands) operands.push_back(values_[operand]);
      switch (node.kind) {
        case Kind::apply: values_[id] = builder_.apply(node.fn, operands); break;
        case Kind::convert:
          values_[id] = builder_.convert(
              builder_.convert(operands[0], variant_.type_of(static_cast<DType>(node.number))), type_of(id));
          break;
        case Kind::detach: values_[id] = operands[0]; break;
        case Kind::branch:
          builder_.branch(operands[0], [&] { run(node.body); });
          if (!node.otherwise.empty()) builder_.branch(!operands[0], [&] { run(node.otherwise); });
          break;
        case Kind::loop: run_loop(id); break;
        case Kind::barrier: builder_.barrier(); break;
        default: values_[id] = access(id);
      }
    }
  }

  const Variant& variant_;
  const Checked& program_;
  const Definition& definition_;
  ir::ProgramBuilder builder_;
  std::vector<Expr> values_;
  Expr thread_;
  std::map<Id, Memory> memory_;
  std::map<Id, Cells> registers_;
  Memory report_{};
  /// The buffer and the index of the thread's first access out of range.
  Memory fault_{};
};

}  // namespace

ir::DeviceProgram lower(const Variant& variant) { return Lowering(variant).finish(); }

std::string describe_fault(const Checked& program, std::span<const Shape> shapes, std::int64_t report) {
  const auto buffer = static_cast<Id>(report);
  return fmt::format("launch of {}: index {} is out of range for {}, which has {} elements",
                     program.definition.name, report >> 32, program.definition.buffers[buffer].name,
                     shapes[buffer].numel());
}

}  // namespace kiln::detail::kernel
