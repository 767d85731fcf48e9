#pragma once

#include <cstdint>

// The examples' models, and attention by itself. Each returns seconds.
namespace bench {

/// Forward and backward of causal attention: 16 samples of 12 heads of 64 features in bf16 on a GPU, and one
/// in f32 on the CPU.
double attention(std::int64_t length);

/// Captured training steps under bf16 autocast, or f16 on Vulkan: GPT-2 with 124 million parameters at 1,024
/// tokens, and ResNet-50.
double gpt2_step(std::int64_t batch_size);
double resnet50_step(std::int64_t batch_size);

}  // namespace bench
