#pragma once

namespace kiln {

/// Sets how many threads the CPU backend uses, the caller's included. The default is one for each core
/// that the process may run on. A count outside 1 to 1024 is an `Error`.
void set_num_threads(int count);
int get_num_threads();

/// Lets GPUs round the inputs of f32 matrix products and convolutions to TF32's 10-bit mantissa, which is
/// several times faster. Off by default.
void set_tf32(bool allowed);
bool get_tf32();

/// Restricts ops to bitwise reproducible algorithms, chosen without timing. Off by default.
void set_deterministic(bool required);
bool get_deterministic();

}  // namespace kiln
