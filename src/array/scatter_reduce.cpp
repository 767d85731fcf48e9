#include "kiln/array/placing.hpp"

#include <algorithm>
#include <vector>

#include "ir/nest.hpp"
#include "kernel/access.hpp"
#include "kernel/library.hpp"
#include "kiln/tensor/launch.hpp"
#include "ops/composite/primitive.hpp"
#include "ops/formulas.hpp"

namespace kiln::detail {
namespace {

namespace kl = kiln::ir;

extern const PrimitiveRules combining;

AnyTensor combined(ScatterReduction kind, const AnyTensor& x, const AnyTensor& index,
                   const AnyTensor& source) {
  return run_primitive({&combining, {static_cast<std::int64_t>(kind)}}, {x, index, source})[0];
}

/// A thread takes one element if there is an atomic for the reduction, and else a whole line.
kl::Program combining_kernel(ScatterReduction kind, DType dtype) {
  const auto name = fmt::format("scatter_reduce_{}_{}", static_cast<int>(kind), dtype);
  return kernel::library_kernel(name, [&](kl::Builder& k) {
    const kl::Input x = k.input("x", dtype);
    const kl::Input index = k.input("index", DType::i64);
    const kl::Input source = k.input("source", dtype);
    const kl::Output y = kernel::Access::copy_of(x, "y");
    const kl::Value inner = x.size(-1);
    const kl::Value count = index.size(-2);
    const auto target_of = [&](const kl::Value& at) {
      return (at / (count * inner) * x.size(-2) + index[at]) * inner + at % inner;
    };
    const kl::Value thread = k.thread();
    if (kind == ScatterReduction::prod) {
      k.loop(0, count, [&](const kl::Value& i) {
        const kl::Value at = (thread / inner * count + i) * inner + thread % inner;
        y[target_of(at)] *= source[at];
      });
    } else if (kind == ScatterReduction::amax) {
      y.atomic_max(target_of(thread), source[thread]);
    } else {
      y.atomic_min(target_of(thread), source[thread]);
    }
  });
}

AnyTensors compute_combined(const ops::Primitive& op, AnyTensors& inputs) {
  const auto kind = static_cast<ScatterReduction>(op.parameters[0]);
  const Shape sources = inputs[1].shape();
  const std::int64_t threads = (kind == ScatterReduction::prod ? with_size(sources, -2, 1) : sources).numel();
  return launch(inputs[0].executor(), combining_kernel(kind, inputs[0].dtype()), inputs,
                {.threads = threads, .outputs = {inputs[0].shape()}});
}

/// For each element, the product of the others that have its index. Nothing is divided, so its derivatives of
/// any order hold at zeros.
AnyTensor other_factors(const AnyTensor& index, const AnyTensor& source) {
  const std::int64_t count = index.shape()[-2];
  const auto [keys, order] = sort(index, {}, -2, false);
  const AnyTensor places = positions_along(index, index.rank() - 2);
  const auto neighbour = [&, &sorted = keys](const AnyTensor& values, std::int64_t shift) {
    const AnyTensor is_inside = (places >= shift) & (places < count + shift);
    return where(is_inside & equal(roll(sorted, shift, -2), sorted), roll(values, shift, -2), 1);
  };
  const auto one_side = [&](const AnyTensor& factors, std::int64_t direction) {
    AnyTensor products = neighbour(factors, direction);
    for (std::int64_t reach = 1; reach < count; reach *= 2)
      products = products * neighbour(products, direction * reach);
    return products;
  };
  const AnyTensor factors = gather(source, -2, order);
  return scatter(full_like(source, 0), -2, order, one_side(factors, 1) * one_side(factors, -1));
}

AnyTensors gradients_of_combined(const ops::Primitive& op, const PrimitiveGradient& given) {
  const AnyTensor& x = given.inputs[0];
  const AnyTensor& index = given.inputs[1];
  const AnyTensor& source = given.inputs[2];
  const AnyTensor& g = given.gradients[0];
  const auto at_index = [&](const AnyTensor& table) { return gather(table, -2, index); };
  const auto count = [&](const AnyTensor& start, const AnyTensor& flags) {
    return scatter_add(cast(start, x.dtype()), -2, index, cast(flags, x.dtype()));
  };
  if (static_cast<ScatterReduction>(op.parameters[0]) != ScatterReduction::prod) {
    const AnyTensor stays = equal(x, given.results[0]);
    const AnyTensor wins = equal(source, at_index(given.results[0]));
    const AnyTensor share = g / count(stays, wins);
    return {where(stays, share, 0), {}, where(wins, at_index(share), 0)};
  }
  return {g * combined(ScatterReduction::prod, full_like(x, 1), index, source),
          {},
          at_index(g * x) * other_factors(index, source)};
}

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): the compiler initializes it.
constinit const PrimitiveRules combining{
    .name = "scatter_reduce",
    .results = [](const ops::Primitive& /*op*/, Specs inputs) { return ResultSpecs{*inputs[0]}; },
    .compute = compute_combined,
    .gradients = gradients_of_combined,
    .known = KnownPrimitive::scatter_reduce};

Scalar identity_of(ScatterReduction kind, DType dtype) {
  if (kind != ScatterReduction::amax && kind != ScatterReduction::amin)
    return kind == ScatterReduction::prod ? 1 : 0;
  return ir::from_word(ir::identity(kind == ScatterReduction::amax ? Fn::maximum : Fn::minimum, dtype),
                       dtype);
}

/// All three have the shape [outer, length, inner], and x and the source a compute type.
AnyTensor reduce_lines(ScatterReduction kind, AnyTensor x, const AnyTensor& index, const AnyTensor& source,
                       bool includes_self) {
  const auto added = [&](const AnyTensor& table, const AnyTensor& terms) {
    return run(ops::ScatterAdd{1, "scatter_reduce"}, table, index, terms);
  };
  const DType counter = is_floating(x.dtype()) ? x.dtype() : DType::i64;
  const auto arrivals = [&] {
    return added(full(x.executor(), {x.shape(), counter}, 0),
                 full(x.executor(), {index.shape(), counter}, 1));
  };
  const AnyTensor counts = !includes_self || kind == ScatterReduction::mean ? arrivals() : AnyTensor();
  if (!includes_self) x = where(counts > 0, identity_of(kind, x.dtype()), x);
  if (kind == ScatterReduction::sum) return added(x, source);
  if (kind != ScatterReduction::mean)
    return combined(kind, x, checked_index("scatter_reduce", index, 0, x.shape()[1]), source);
  return map(is_floating(x.dtype()) ? Fn::div : Fn::floor_divide, added(x, source),
             includes_self ? counts + 1 : maximum(counts, 1));
}

}  // namespace

AnyTensor scatter_reduce(const AnyTensor& x, std::int64_t dim, const AnyTensor& index,
                         const AnyTensor& source, ScatterReduction reduce, bool include_self) {
  constexpr std::string_view op = "scatter_reduce";
  const int axis = wrap_axis(op, dim, x.shape());
  if (source.dtype() != x.dtype()) fail("{}: dtypes differ: {} and {}", op, x.dtype(), source.dtype());
  if (is_complex(x.dtype())) fail("{}: not defined for {} tensors", op, x.dtype());
  const AnyTensor positions = at_least_1d(as_index(op, index));
  const Shape shape = positions.shape();
  if (shape.numel() == 0) return scatter_add(x, dim, index, source);

  // The index may cover only a corner of x and of the source.
  AnyTensor target = at_least_1d(x);
  AnyTensor terms = at_least_1d(source);
  std::vector<Subscript> corner;
  for (int i = 0; i < std::max({shape.rank(), target.rank(), terms.rank()}); ++i) {
    if (shape.rank() != target.rank() || shape.rank() != terms.rank() || shape[i] > terms.shape()[i] ||
        (i != axis && shape[i] > target.shape()[i]))
      fail("{}: an index of shape {} does not fit in {} and a source of shape {}", op, index.shape(),
           x.shape(), source.shape());
    corner.emplace_back(i == axis ? Slice{} : Slice{0, shape[i]});
    terms = slice(terms, i, 0, shape[i], 1);
  }
  const AnyTensor part = subscript(target, corner);
  const DType wide = x.dtype() == DType::boolean ? DType::i32 : compute_type(x.dtype());
  const auto lines = [&](const AnyTensor& y) { return reshape(y, around_axis(y.shape(), axis)); };
  const AnyTensor reduced = reshape(cast(reduce_lines(reduce, lines(cast(part, wide)), lines(positions),
                                                      lines(cast(terms, wide)), include_self),
                                         x.dtype()),
                                    part.shape());
  return reshape(part.shape() == target.shape() ? reduced : index_put(target, corner, reduced, false, op),
                 x.shape());
}

}  // namespace kiln::detail
