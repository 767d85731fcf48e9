#include "kiln/functional/images.hpp"

#include <algorithm>
#include <array>

#include "kiln/ops/nn_functions.hpp"
#include "ops/formulas.hpp"

namespace kiln::detail {
namespace {

std::int64_t channels_of(std::string_view op, const AnyTensor& x) {
  if (x.rank() < 3) fail("{}: expected [N, C, spatial...], got {}", op, x.shape());
  return x.shape()[1];
}

}  // namespace

AnyTensor channel_shuffle(const AnyTensor& x, std::int64_t groups) {
  const std::int64_t channels = channels_of("channel_shuffle", x);
  if (groups < 1 || channels % groups != 0)
    fail("channel_shuffle: cannot divide {} channels into {} groups", channels, groups);
  return flatten(transpose(unflatten(x, 1, {groups, channels / groups}), 1, 2), 1, 2);
}

AnyTensor local_response_norm(const AnyTensor& x, std::int64_t size, double alpha, double beta, double k) {
  if (size < 1) fail("local_response_norm: expected a positive size, got {}", size);
  if (channels_of("local_response_norm", x) == 0) return x;
  const AnyTensor squares = pad(moved(square(widen(x)), 1, -1), std::array{size / 2, (size - 1) / 2}, {});
  return cast(x / pow(moved(mean(unfold(squares, -1, size, 1), -1), -1, 1) * alpha + k, beta), x.dtype());
}

AnyTensor instance_norm(const AnyTensor& x, const AnyTensor& weight, const AnyTensor& bias, double eps) {
  const std::int64_t channels = channels_of("instance_norm", x);
  if (sub_shape(x.shape(), 2, x.rank()).numel() == 1)
    fail("instance_norm: expected more than one spatial element, got {}", x.shape());
  return group_norm(x, std::max<std::int64_t>(channels, 1), weight, bias, eps);
}

void track_instances(const AnyTensor& x, const std::optional<AnyCell>& running_mean,
                     const std::optional<AnyCell>& running_var, double momentum) {
  if (!running_mean || !running_var)
    fail("instance_norm: to be updated, both running statistics must be cells or buffers");
  const AnyTensor lines = flatten(widen(stop_gradient(x)), 2, -1);
  const auto next = [&](const AnyCell& cell, const AnyTensor& of_samples) {
    const AnyTensor old = cell.value();
    if (old.shape() != Shape(x.shape()[1]))
      fail("instance_norm: expected running statistics [{}], got {}", x.shape()[1], old.shape());
    return x.shape().numel() == 0 ? old : cast(old + (mean(of_samples, 0) - old) * momentum, old.dtype());
  };
  const AnyTensor next_variance = next(*running_var, variance(lines, 2, 1, false, false));
  running_mean->set(next(*running_mean, mean(lines, 2)));
  running_var->set(next_variance);
}

}  // namespace kiln::detail
