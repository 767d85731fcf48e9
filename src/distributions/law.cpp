#include "kiln/distributions/families.hpp"

#include "kiln/array/numbers.hpp"
#include "ops/formulas.hpp"

namespace kiln::detail::distributions {

AnyTensor Law::sample(const Shape& count) const { return rsample(count); }
AnyTensor Law::rsample(const Shape& /*count*/) const {
  fail("{}: a discrete sample has no gradient; use sample", name);
}
AnyTensor Law::entropy() const {
  fail("{}: the entropy has no closed form; average -log_prob over samples", name);
}
AnyTensor Law::mean() const { fail("{}: the mean has no closed form", name); }
AnyTensor Law::variance() const { fail("{}: the variance has no closed form", name); }

AnyTensor Law::stddev() const { return sqrt(variance()); }

Shape Law::shape_of(const Shape& count) const { return concat_shapes(concat_shapes(count, batch), event); }

AnyTensor Law::as_event(const AnyTensor& value) const {
  const int leading = value.rank() - event.rank();
  if (leading < 0 || sub_shape(value.shape(), leading, value.rank()) != event ||
      !try_broadcast(sub_shape(value.shape(), 0, leading), batch))
    fail("{}: expected a value that ends in {} and broadcasts with the batch {}, got {}", name, event, batch,
         value.shape());
  return widen(as_inexact(value));
}

AnyTensor Law::checked(const AnyTensor& x, const AnyTensor& condition, std::string_view complaint) const {
  return validates_ ? x + zero_if_all(condition, name, complaint) : x;
}

AnyTensor kl_divergence(const Law& p, const Law& q) {
  if (p.name != q.name) fail("kl_divergence: expected two of one family, got {} and {}", p.name, q.name);
  if (p.event != q.event || !try_broadcast(p.batch, q.batch))
    fail("kl_divergence: batches {} and {} with events {} and {} do not match", p.batch, q.batch, p.event,
         q.event);
  return p.divergence_from(q);
}

Pair broadcast_parameters(const Operand& a, const Operand& b, Executor& executor) {
  const DType given = a.scalar && b.scalar ? DType::f32 : promoted_type(a, b);
  if (is_complex(given)) fail("a distribution expected real parameters, got {}", given);
  const DType dtype = given == DType::f64 ? given : DType::f32;
  const AnyTensor first = as_tensor(a, executor, dtype);
  const AnyTensor second = as_tensor(b, executor, dtype);
  const Shape shape = shared_shape("a distribution's parameters", first.shape(), second.shape());
  return {expand(first, shape), expand(second, shape)};
}

}  // namespace kiln::detail::distributions
