#pragma once

#include <cstdint>

// The default BDH model and its recurrence, in the dtype of training_step.hpp. Each returns seconds.
namespace bench {

/// A captured training step: at 512 tokens, and on longer sequences, of which a GPU takes 4 and the CPU one.
double bdh_step(std::int64_t batch_size);
double long_bdh_step(std::int64_t length);

/// The forward pass of one layer's recurrence over 512 steps, with its last state.
double fused_recurrence(std::int64_t batch_size);
double looped_recurrence(std::int64_t batch_size);

/// Reading one token at batch 1 in f32, and waiting for its logits. Both use the fused op.
double fused_rollout(std::int64_t repeats);
double unfused_rollout(std::int64_t repeats);

}  // namespace bench
