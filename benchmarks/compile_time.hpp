#pragma once

namespace bench {

/// The processor time that `$CXX -std=c++20 -O2 -c` takes over compile/training.cpp.
double compile_seconds();

}  // namespace bench
