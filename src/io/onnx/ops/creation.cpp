#include <cmath>

#include "io/onnx/ops/common.hpp"
#include "kiln/tensor/random.hpp"

namespace kiln::detail::onnx {
namespace {

Results constant_of_shape(Call& call) {
  const Shape shape = call.integers(0);
  call.make_room(shape);
  if (!call.has("value")) return full(call.executor(), {shape, DType::f32}, 0);
  const auto value = call.attribute<Value>("value");
  return full(call.executor(), {shape, value.spec().dtype}, value.scalar());
}

Results range(Call& call) {
  const Scalar start = call.value(0).scalar();
  const Scalar limit = call.value(1).scalar();
  const Scalar delta = call.value(2).scalar();
  const double count = std::ceil((limit.real() - start.real()) / delta.real());
  if (!(count < 0x1p59))
    fail("a range from {} to {} in steps of {} has no end", start.real(), limit.real(), delta.real());
  if (count <= 0) return full(call.executor(), {0, call.dtype(0)}, 0);
  call.make_room(static_cast<std::int64_t>(count));
  return arange(call.executor(), start, limit, delta, call.dtype(0));
}

Results eye_like(Call& call) {
  const AnyTensor x = call[0];
  if (x.rank() != 2) fail("expected a matrix, got {}", x.shape());
  return cast(equal(positions_along(x, 1) - positions_along(x, 0), call.integer("k", 0)),
              call.dtype("dtype", x.dtype()));
}

// The random ops draw from Kiln's stream, which `manual_seed` restarts, and ignore their own seeds.

AnyTensor draw(const Call& call, ops::Random::Distribution distribution) {
  const TensorSpec like =
      call.size() > 0 ? call.value(0).spec() : TensorSpec{call.attribute<Integers>("shape")};
  return random(call.executor(), {{like.shape, call.dtype("dtype", like.dtype)}, distribution});
}

Results normal(Call& call) {
  return draw(call, ops::Random::Distribution::normal) * call.real("scale", 1) + call.real("mean", 0);
}

Results uniform(Call& call) {
  const double low = call.real("low", 0);
  return draw(call, ops::Random::Distribution::uniform) * (call.real("high", 1) - low) + low;
}

Results draw_bits(Call& call) { return cast(bernoulli(call[0]), call.dtype("dtype", call.dtype(0))); }

Results draw_classes(Call& call) {
  return cast(multinomial(softmax(cast_up(call[0]), -1, false), call.integer("sample_size", 1), true),
              call.dtype("dtype", DType::i32));
}

constexpr Operator table[] = {
    {"ConstantOfShape", constant_of_shape},
    {"Range", range, pure, at(0, 1, 2)},
    {"EyeLike", eye_like},
    {"RandomNormal", normal, on_device},
    {"RandomNormalLike", normal, on_device},
    {"RandomUniform", uniform, on_device},
    {"RandomUniformLike", uniform, on_device},
    {"Bernoulli", draw_bits, on_device},
    {"Multinomial", draw_classes, on_device},
};

}  // namespace

std::span<const Operator> creation_ops() { return table; }

}  // namespace kiln::detail::onnx
