#include "recurrence.hpp"

#include "bdh/reader.hpp"
#include "results.hpp"
#include "training_step.hpp"

namespace bench {
namespace {

using namespace kiln;

double time_bdh_step(std::int64_t batch_size, std::int64_t length) {
  const bdh::Model model({}, {.enabled = true});
  const Tensor<> tokens = randint(bdh::vocabulary, {batch_size, length});
  return time_step(model, tokens, roll(tokens, -1, 1),
                   [&](const Tensor<>& x, const Tensor<>& y) { return model.loss(x, y); });
}

double time_recurrence(std::int64_t batch_size, const auto& recurrence) {
  const bdh::Config c;
  const Tensor<> query = relu(randn({batch_size, c.heads, 512, c.neurons()}, {.dtype = model_dtype()}));
  const Tensor<> value = randn({batch_size, 1, 512, c.width}, {.dtype = model_dtype()});
  const Tensor<> decay = exp(-pow(2, -arange(c.heads) / c.heads));
  Tensor<> state;
  return time_each_result([&] {
    auto [output, last] = recurrence(query, query, value, {}, decay);
    state = std::move(last);
    return std::move(output);
  });
}

double time_rollout(std::int64_t repeats, bool is_fused) {
  bdh::Model model({.rollout = repeats}, {.enabled = true, .rollout = is_fused});
  nn::eval(model);
  bdh::Reader reader(model);
  const Tensor<> token = randint(bdh::vocabulary, {1});
  return time_each_result([&] { return reader.read(token); });
}

}  // namespace

double bdh_step(std::int64_t batch_size) { return time_bdh_step(batch_size, 512); }

double long_bdh_step(std::int64_t length) { return time_bdh_step(is_on_cpu() ? 1 : 4, length); }

double fused_recurrence(std::int64_t batch_size) {
  return time_recurrence(batch_size, linear_recurrence<Default>);
}

double looped_recurrence(std::int64_t batch_size) {
  return time_recurrence(batch_size, bdh::looped_recurrence);
}

double fused_rollout(std::int64_t repeats) { return time_rollout(repeats, true); }

double unfused_rollout(std::int64_t repeats) { return time_rollout(repeats, false); }

}  // namespace bench
