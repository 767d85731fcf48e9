#include "kernel/plan.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <utility>

#include "core/fail.hpp"
#include "kernel/ranges.hpp"

namespace kiln::detail::kernel {
namespace {

using Kind = Node::Kind;

/// Kernels index in i32.
constexpr std::int64_t most_elements = std::numeric_limits<std::int32_t>::max();
/// The indices of the last workgroup's idle threads must fit in i32 too.
constexpr std::int64_t most_threads = most_elements - 1023;
constexpr std::size_t most_shared_bytes = 48 << 10;
constexpr int most_cells = 16;

class LaunchPlanner {
 public:
  LaunchPlanner(const Checked& program, std::int64_t threads, std::span<const Scalar> scalars)
      : program_(program), definition_(program.definition), threads_(threads), scalars_(scalars) {
    plan_.variant = {.program = &program, .homes = std::vector<Placement>(definition_.buffers.size())};
    plan_.shapes.resize(definition_.buffers.size());
    check_numbers();
  }

  void bind(Id id, const TensorSpec& spec) {
    const Declaration& buffer = definition_.buffers[id];
    if (buffer.dtype ? spec.dtype != *buffer.dtype : !is_floating(spec.dtype)) {
      refuse("{} is declared as {}, got {}", buffer.name, buffer.dtype ? to_string(*buffer.dtype) : "a real",
             spec.dtype);
    }
    if (spec.shape.numel() > most_elements)
      refuse("{} must have fewer than 2^31 elements, got {}", buffer.name, spec.shape);
    if (buffer.like != none && spec.shape != plan_.shapes[buffer.like]) {
      refuse("{} must have the shape of {}, {}, got {}", buffer.name, definition_.buffers[buffer.like].name,
             plan_.shapes[buffer.like], spec.shape);
    }
    if (!buffer.dtype && spec.dtype == DType::f64) plan_.variant.real = DType::f64;
    plan_.shapes[id] = spec.shape;
    plan_.variant.homes[id].dtype = spec.dtype;
  }

  LaunchPlan finish() {
    std::size_t shared_bytes = 0;
    for (Id id = 0; id < std::ssize(definition_.buffers); ++id) {
      if (!program_.uses[id].accesses.empty()) place(id);
      const Placement& home = plan_.variant.homes[id];
      if (definition_.buffers[id].kind == Declaration::Kind::shared && home.kind != Placement::Kind::unused)
        shared_bytes += TensorSpec{plan_.shapes[id], home.dtype}.bytes();
    }
    if (shared_bytes > most_shared_bytes)
      refuse("it needs {} bytes of workgroup memory, and at most {} are allowed", shared_bytes,
             most_shared_bytes);

    plan_.arguments.push_back(ir::to_word(threads_, DType::i32));
    for (const Id id : program_.arguments) {
      const Node& node = definition_.nodes[id];
      plan_.arguments.push_back(ir::to_word(argument(node), plan_.variant.type_of(node.type)));
    }
    return std::move(plan_);
  }

 private:
  template <class... Arguments>
  [[noreturn]] void refuse(fmt::format_string<const Arguments&...> format,
                           const Arguments&... arguments) const {
    fail("launch of {}: {}", definition_.name, fmt::format(format, arguments...));
  }

  void check_numbers() const {
    if (threads_ < 0 || threads_ > most_threads)
      refuse("expected 0 to {} threads, got {}", most_threads, threads_);
    if (program_.has_barrier && threads_ % definition_.workgroup_size != 0) {
      refuse("it has a barrier, so the threads must be a multiple of the workgroup size {}, got {}",
             definition_.workgroup_size, threads_);
    }
    for (std::size_t i = 0; i < scalars_.size(); ++i) {
      const auto& [name, type] = definition_.scalars[i];
      const bool fits = scalars_[i].dtype() != DType::f64 &&
                        (type == DType::i64 || std::in_range<std::int32_t>(scalars_[i].integer()));
      if (!is_floating(type) && !fits)
        refuse("the scalar {} must be an {}, got {:#}", name, type, scalars_[i].real());
    }
  }

  Scalar argument(const Node& leaf) {
    switch (leaf.kind) {
      case Kind::scalar: return scalars_[leaf.number];
      case Kind::size: return plan_.shapes[leaf.buffer].numel();
      case Kind::axis_size: {
        const Shape& shape = plan_.shapes[leaf.buffer];
        if (leaf.number < -shape.rank() || leaf.number >= shape.rank())
          refuse("it reads axis {} of {}, which has the shape {}", leaf.number,
                 definition_.buffers[leaf.buffer].name, shape);
        return shape[static_cast<int>(leaf.number)];
      }
      case Kind::max_trip_count:
        return Ranges(*definition_.forward, arguments_).max_trip_count(static_cast<Id>(leaf.number));
      default: return threads_;
    }
  }

  void place(Id id) {
    const Declaration& buffer = definition_.buffers[id];
    const Checked::Use& use = program_.uses[id];
    Placement& home = plan_.variant.homes[id];
    home.kind = Placement::Kind::memory;
    if (!buffer.is_tensor()) {
      home.dtype = buffer.dtype.value_or(plan_.variant.real);
      plan_.shapes[id] = buffer.size == none ? 1 : elements_of(buffer);
    }
    home.is_safe = buffer.kind > Declaration::Kind::shared || is_in_range(use, plan_.shapes[id].numel());
    if (buffer.kind == Declaration::Kind::input) return;
    if (buffer.start == Declaration::Start::copy)
      plan_.variant.homes[buffer.like].kind = Placement::Kind::memory;

    home.cells = buffer.is_global() ? cells_of(use) : 0;
    if (home.cells > 0) {
      home.is_safe = threads_ * home.cells <= plan_.shapes[id].numel();
      home.kind = Placement::Kind::registers;
      return;
    }
    // Memory that is read back keeps the compute type, so that results match the register path.
    if (use.is_read && is_floating(home.dtype) && (buffer.is_global() || use.is_contended))
      home.dtype = plan_.variant.type_of(buffer.type());
    if (buffer.is_global() && use.is_contended && is_partitioned(use))
      home.kind = Placement::Kind::partitioned;
  }

  std::int64_t elements_of(const Declaration& buffer) {
    const double count = ranges_.of(program_.polynomials[buffer.size]).high;
    if (count > most_elements) {
      refuse(
          "{} would need {:.3g} elements, and must have fewer than 2^31; hold the value in a variable, or "
          "launch fewer threads",
          buffer.name, count);
    }
    return static_cast<std::int64_t>(count);
  }

  bool is_in_range(const Checked::Use& use, std::int64_t size) {
    return std::ranges::all_of(use.accesses, [&](Id access) {
      const Range index = ranges_.of_node(definition_.nodes[access].operands[0]);
      return index.low >= 0 && index.high < static_cast<double>(size);
    });
  }

  /// An access's index as `thread * stride + rest`.
  struct Split {
    Polynomial stride;
    Polynomial rest;
  };

  Split split(Id access) const {
    Split parts{{}, program_.polynomials[definition_.nodes[access].operands[0]]};
    parts.stride = parts.rest.extract(program_.thread);
    return parts;
  }

  /// Returns `cells` if every index is `thread * cells` plus a constant below `cells`, and otherwise 0.
  int cells_of(const Checked::Use& use) const {
    const double cells = split(use.accesses[0]).stride.coefficient({});
    const auto is_cell = [&](Id access) {
      const auto [stride, rest] = split(access);
      const double cell = rest.coefficient({});
      return stride == Polynomial({}, cells) && rest == Polynomial({}, cell) && cell >= 0 && cell < cells;
    };
    const bool is_small = cells <= most_cells && cells * static_cast<double>(threads_) <= most_elements;
    return is_small && std::ranges::all_of(use.accesses, is_cell) ? static_cast<int>(cells) : 0;
  }

  bool is_partitioned(const Checked::Use& use) {
    if (threads_ == 1) return true;
    const Range stride = ranges_.of(split(use.accesses[0]).stride);
    std::optional<Range> span;
    for (const Id access : use.accesses) {
      const Split parts = split(access);
      const Range own = ranges_.of(parts.stride);
      if (!own.is_point() || own.low != stride.low) return false;
      const Range rest = ranges_.of(parts.rest);
      span = span ? Range{std::min(span->low, rest.low), std::max(span->high, rest.high)} : rest;
    }
    const double step = std::abs(stride.low);
    return span->high - span->low < step && step * static_cast<double>(threads_) <= most_elements;
  }

  const Checked& program_;
  const Definition& definition_;
  std::int64_t threads_;
  std::span<const Scalar> scalars_;
  Ranges::Arguments arguments_ = [this](const Node& leaf) { return argument(leaf).real(); };
  Ranges ranges_{program_, arguments_};
  LaunchPlan plan_;
};

}  // namespace

bool Variant::may_fault() const {
  for (std::size_t id = 0; id < homes.size(); ++id) {
    if (!program->uses[id].accesses.empty() && !homes[id].is_safe) return true;
  }
  return false;
}

bool Variant::is_bound(Id buffer) const {
  const Declaration& declared = program->definition.buffers[buffer];
  const Placement::Kind kind = homes[buffer].kind;
  return declared.is_global() && kind != Placement::Kind::unused &&
         (declared.is_tensor() || kind != Placement::Kind::registers);
}

// Integer sums, minima and maxima do not depend on order. Threads that `take` the same element stored the
// same value in the forward pass.
bool Variant::depends_on_order() const {
  for (Id id = 0; id < std::ssize(program->is_live); ++id) {
    const Node& node = program->definition.nodes[id];
    if (node.kind != Kind::atomic || !program->is_live[id] ||
        homes[node.buffer].kind != Placement::Kind::memory)
      continue;
    if (program->is_used[id] || node.fn == Fn::copy || (node.fn == Fn::add && is_floating(node.type)))
      return true;
  }
  return false;
}

LaunchPlan plan_launch(const Checked& program, std::int64_t threads,
                       std::span<const TensorSpec* const> inputs, std::span<const TensorSpec> outputs,
                       std::span<const Scalar> scalars) {
  LaunchPlanner planner(program, threads, scalars);
  for (std::size_t i = 0; const Id id : program.definition.buffers_of(Declaration::Kind::input))
    planner.bind(id, *inputs[i++]);
  for (std::size_t i = 0; const Id id : program.definition.buffers_of(Declaration::Kind::output))
    planner.bind(id, outputs[i++]);
  return planner.finish();
}

}  // namespace kiln::detail::kernel
