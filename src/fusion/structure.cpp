#include "fusion/structure.hpp"

#include <array>

#include <algorithm>
#include <bit>
#include "core/hash.hpp"
#include "core/overloaded.hpp"
#include "ops/composite/composite.hpp"
#include "ops/composite/primitive.hpp"
#include "ops/shape_rules.hpp"

namespace kiln::detail::fusion {
namespace {

/// Functions are encoded by a hash of their name, so that adding a row to the table changes no saved state.
constexpr auto function_codes = [] {
  std::array<std::uint64_t, ir::function_count> codes{};
  for (int row = 0; row < ir::function_count; ++row) codes[row] = stable_hash(ir::function_table[row].name);
  return codes;
}();

/// Distinguishes an input's spec from the 0 or 1 that says whether a result is needed.
constexpr unsigned spec_tag = 2;

class Encoder {
 public:
  /// Reserves the longest possible encoding of the tensors and ops, so that `add` needs no bounds check.
  Encoder(EncodingSpace& space, std::size_t tensors, const auto& ops, bool has_sizes = true)
      : has_sizes_(has_sizes) {
    constexpr std::size_t most_for_op = 4 + sizeof(ops::Window) / sizeof(std::int64_t);
    // The count of the tensors comes first, and an outline ends in a scale.
    std::size_t most = 2 + tensors * (1 + max_rank);
    for (const auto& op : ops)
      most += most_for_op + op.inputs.size() + op.call.results.size() * (1 + max_rank);
    first_ = next_ = space.reserve(most);
    add(tensors);
  }

  std::span<const std::uint64_t> words() const { return {first_, next_}; }

  void add(const auto&... numbers) { ((*next_++ = static_cast<std::uint64_t>(numbers)), ...); }

  void add_shape(const Shape& shape) {
    add(shape.rank());
    for (const std::int64_t size : shape) add_size(size);
  }

  void add_spec(const TensorSpec& spec) {
    add(static_cast<unsigned>(spec.dtype) << 16 | static_cast<unsigned>(spec.shape.rank()) << 8 | spec_tag);
    for (const std::int64_t size : spec.shape) add_size(size);
  }

  /// The results' specs are not encoded, since the op and its inputs' specs determine them. Only an op
  /// that no fuser looks into is known by its results instead.
  void add_call(const ops::Call& call, const auto& inputs) {
    add(call.op.index() | inputs.size() << 8);
    for (const std::size_t input : inputs) add(input);
    std::visit(*this, call.op);
    if (!std::holds_alternative<Fused>(call.op) && primitive_in(call.op) == nullptr) return;
    add(call.results.size() << 1 | (checks_indices(call.op) ? 1U : 0U));
    for (const TensorSpec& result : call.results) add_spec(result);
  }

  void operator()(const ops::Map& op) {
    const unsigned scalars =
        (op.scalars[0] ? 1U : 0U) | (op.scalars[1] ? 2U : 0U) | (op.scalars[2] ? 4U : 0U);
    add(function_codes[static_cast<std::size_t>(op.fn)], static_cast<unsigned>(op.dtype) << 3 | scalars);
  }
  void operator()(const ops::Full& op) { add_spec(op.spec); }
  void operator()(const ops::Arange& op) {
    add_size(op.count);
    add(op.dtype, op.start.dtype());
  }
  void operator()(const ops::Random& op) {
    add_spec(op.spec);
    add(op.distribution);
  }
  void operator()(const ops::Reduce& op) {
    add(op.kind);
    for (int axis = 0; axis < max_rank; ++axis) next_[-1] |= op.axes.contains(axis) ? 256U << axis : 0U;
  }
  void operator()(const OneOf<ops::Reshape, ops::Expand> auto& op) { add_shape(op.shape); }
  void operator()(const ops::Permute& op) {
    add(op.axes.rank());
    for (const std::int64_t axis : op.axes) add(axis);
  }
  void operator()(const ops::Slice& op) {
    add(op.axis);
    add_size(op.length);
    add(op.step);
  }
  void operator()(const ops::SliceScatter& op) { (*this)(op.slice); }
  void operator()(const ops::Concat& op) { add(op.axis); }
  // A fused lookup has the words of its error built in.
  void operator()(const ops::ScatterAdd& op) { add(op.axis, stable_hash(op.caller)); }
  void operator()(const ops::Gather& op) { add(op.axis, stable_hash(op.complaint, stable_hash(op.caller))); }
  void operator()(const ops::Scatter& op) { add(op.axis, op.distinct); }
  void operator()(const ops::Scan& op) { add(op.kind, op.axis, op.reverse); }
  void operator()(const ops::Argsort& op) {
    add(op.axis);
    add_size(op.count);
    add(op.descending);
  }
  void operator()(const ops::Kernel& op) {
    add(stable_hash(op.program.name()), op.outputs.size());
    for (const TensorSpec& spec : op.outputs) add_spec(spec);
  }
  void operator()(const ops::Matmul& op) {
    add(static_cast<unsigned>(op.triangle) << 8 | static_cast<unsigned>(op.activation));
  }
  void operator()(const ops::Conv& op) {
    add_window(op.window);
    add(op.groups);
  }
  void operator()(const OneOf<ops::ConvDataGrad, ops::ConvWeightGrad> auto& op) { (*this)(op.conv); }
  void operator()(const OneOf<ops::MaxPool, ops::MaxPoolGrad> auto& op) { add_window(op.window); }

  /// Only a composite op that runs undecomposed gets here. The others are queued as their definitions.
  void operator()(const ops::Composite& op) {
    add(op.index());
    if (const int fields = planned_fields_of(op); fields != 0) add(fields);
  }
  /// A `Formula` runs as it is, so a plan depends only on its results.
  void operator()(const Fused& /*op*/) {}

 private:
  /// An outline tells only whether a size is 0, 1 or larger.
  void add_size(std::int64_t size) { add(has_sizes_ ? size : std::min<std::int64_t>(size, 2)); }

  void add_window(const ops::Window& window) {
    add(window.rank);
    for (const ops::WindowAxis& axis : std::span(window.axes).first(window.rank)) {
      add_size(axis.input);
      add_size(axis.output);
      add(axis.size, axis.stride, axis.padding, axis.dilation);
    }
  }

  bool has_sizes_;
  std::uint64_t* first_;
  std::uint64_t* next_;
};

Encoder encode(const Work& work, EncodingSpace& space, bool has_sizes) {
  Encoder encoder(space, work.slots.size(), work.ops, has_sizes);
  for (const Work::Slot& slot : work.slots) {
    // Whether an input is held is not encoded: it only decides at run time whether its memory is reused.
    if (slot.is_input) {
      encoder.add_spec(slot.tensor->spec());
    } else {
      encoder.add(slot.is_held);
    }
  }
  for (const Work::Op& op : work.ops) encoder.add_call(op.call, op.inputs);
  return encoder;
}

}  // namespace

std::size_t hash_of(const Structure& structure) {
  std::uint64_t hash = 0;
  for (const std::uint64_t word : structure) hash = hash_combine(hash, word);
  return hash;
}

PackedStructure::PackedStructure(std::span<const std::uint64_t> words) {
  constexpr int digit_bits = 7;
  constexpr unsigned continues = 1U << digit_bits;
  std::size_t size = 0;
  for (const std::uint64_t word : words) size += (std::bit_width(word | 1) + digit_bits - 1) / digit_bits;
  bytes_.resize(size);
  char* next = bytes_.data();
  for (std::uint64_t word : words) {
    for (; word >= continues; word >>= digit_bits) *next++ = static_cast<char>(word | continues);
    *next++ = static_cast<char>(word);
  }
}

std::uint64_t* EncodingSpace::reserve(std::size_t words) {
  if (words > capacity_) {
    words_ = std::make_unique_for_overwrite<std::uint64_t[]>(words);
    capacity_ = words;
  }
  return words_.get();
}

std::span<const std::uint64_t> encode(const Work& work, EncodingSpace& space) {
  return encode(work, space, true).words();
}

PackedStructure outline_of(const Work& work) {
  EncodingSpace space;
  Encoder encoder = encode(work, space, false);
  // Which groups pay depends on the scale of the tensors, so a plan serves a range of 8 to 1, or all small
  // sizes.
  constexpr std::uint64_t small = 1 << 14;
  std::uint64_t largest = small;
  for (const Work::Slot& slot : work.slots)
    largest = std::max(largest, static_cast<std::uint64_t>(slot.tensor->spec().shape.numel()));
  encoder.add(std::bit_width(largest) / 3);
  return PackedStructure(encoder.words());
}

Structure sizes_of(const Work& work, const std::vector<bool>& is_wanted) {
  Structure sizes;
  const auto add = [&](std::size_t slot) {
    const Shape& shape = work.slots[slot].tensor->spec().shape;
    sizes.push_back(shape.rank());
    sizes.insert(sizes.end(), shape.begin(), shape.end());
  };
  for (std::size_t index = 0; index < work.ops.size(); ++index) {
    if (!is_wanted[index]) continue;
    const Work::Op& op = work.ops[index];
    for (const std::size_t input : op.inputs) add(input);
    for (std::size_t i = 0; i < op.call.results.size(); ++i) add(op.first_result + i);
  }
  return sizes;
}

Structure encode(const Group& group) {
  EncodingSpace space;
  Encoder encoder(space, group.values.size(), group.nodes);
  for (const Group::Value& value : group.values) {
    if (value.producer) {
      encoder.add(value.is_output());
    } else {
      encoder.add_spec(value.spec);
    }
  }
  for (const Group::Node& node : group.nodes) encoder.add_call(node.call, node.inputs);
  return {encoder.words().begin(), encoder.words().end()};
}

ops::Call without_numbers(ops::Call call) {
  const auto clear = [](Scalar& scalar) { scalar = scalar.dtype() == DType::f64 ? Scalar(0.0) : Scalar(0); };
  std::visit(Overloaded{[&](ops::Map& op) {
                          for (std::optional<Scalar>& scalar : op.scalars) {
                            if (scalar) scalar = 0;
                          }
                        },
                        [](ops::Full& op) { op.value = 0; },
                        [&](ops::Arange& op) {
                          clear(op.start);
                          clear(op.step);
                        },
                        [](ops::Slice& op) { op.start = 0; },
                        [](ops::SliceScatter& op) { op.slice.start = 0; }, [](auto& /*op*/) {}},
             call.op);
  return call;
}

std::string names_of(const Group& group) {
  std::string names;
  for (const Group::Node& node : group.nodes)
    names.append(names.empty() ? "" : " ").append(ops::name(node.call.op));
  return names;
}

}  // namespace kiln::detail::fusion
