// The demo's training step, and the default BDH model with its recurrence.

#include "bdh/reader.hpp"
#include "fashion_mnist/small_cnn.hpp"
#include "measure.hpp"

namespace bench {
namespace {

using namespace kiln;

template <bool Captures>
double cnn_step(std::int64_t batch_size) {
  set_tf32(true);
  SmallCnn model;
  optim::AdamW optimizer(nn::parameters(model), {.lr = 1e-4});
  const auto step = [&](const Tensor<>& images, const Tensor<>& labels) {
    Tensor<> loss = cross_entropy(model(images), labels);
    optimizer.step(loss.backward());
    return loss;
  };
  auto captured = capture(step);
  const Tensor<> images = randn({batch_size, 1, 28, 28});
  const Tensor<> labels = floor(10 * rand({batch_size})).to(DType::i64);
  return time_steps([&] { return Captures ? captured(images, labels) : step(images, labels); });
}

double time_bdh_step(std::int64_t batch_size, std::int64_t length) {
  const bdh::Model model({}, {.enabled = true});
  const Tensor<> tokens = randint(bdh::vocabulary, {batch_size, length});
  const Tensor<> targets = roll(tokens, -1, 1);
  optim::AdamW optimizer(nn::parameters(model), {.lr = 1e-4});
  auto step = capture(training_step(optimizer, model_dtype(),
                                    [&](const Tensor<>& x, const Tensor<>& y) { return model.loss(x, y); }));
  return time_steps([&] { return step(tokens, targets); });
}

/// Times the forward pass of one layer's recurrence over 512 steps, with its last state.
template <auto Recurrence>
double recurrence(std::int64_t batch_size) {
  const bdh::Config c;
  const Tensor<> query = relu(randn({batch_size, c.heads, 512, c.neurons()}, {.dtype = model_dtype()}));
  const Tensor<> value = randn({batch_size, 1, 512, c.width}, {.dtype = model_dtype()});
  const Tensor<> decay = exp(-pow(2, -arange(c.heads) / c.heads));
  Tensor<> state;
  return time_each_result([&] {
    auto [output, last] = Recurrence(query, query, value, {}, decay);
    state = std::move(last);
    return std::move(output);
  });
}

/// Times reading one token at batch 1 in f32. The recurrence is the fused op in either case.
template <bool IsFused>
double rollout(std::int64_t repeats) {
  bdh::Model model({.rollout = repeats}, {.enabled = true, .rollout = IsFused});
  nn::eval(model);
  bdh::Reader reader(model);
  const Tensor<> token = randint(bdh::vocabulary, {1});
  return time_each_result([&] { return reader.read(token); });
}

double bdh_step(std::int64_t batch_size) { return time_bdh_step(batch_size, 512); }

double long_bdh_step(std::int64_t length) { return time_bdh_step(is_on_cpu() ? 1 : 4, length); }

constexpr Workload workloads[] = {
    {"cnn_step", timed<cnn_step<false>>, {128}, {128}, "{} images", Work::images},
    {"cnn_step_captured", timed<cnn_step<true>>, {128}, {128}, "{} images", Work::images},
    {"bdh_short", timed<bdh_step>, {2}, {32}, "{} sequences"},
    {"bdh_long", timed<long_bdh_step>, {2048}, {4096}, "{} tokens"},
    {"bdh_twice_as_long", timed<long_bdh_step>, {4096}, {8192}, "{} tokens"},
    {"recurrence_fused", timed<recurrence<linear_recurrence<Default>>>, {2}, {32}, "{} sequences"},
    {"recurrence_looped", timed<recurrence<bdh::looped_recurrence>>, {2}, {32}, "{} sequences"},
    {"rollout_fused", timed<rollout<true>>, {8}, {8}, "{} passes"},
    {"rollout_unfused", timed<rollout<false>>, {8}, {8}, "{} passes"},
};
const Group group("steps", workloads);

}  // namespace
}  // namespace bench
