// The cost of a small op, and of compiling a program that uses Kiln.

#include <sys/resource.h>

#include <cstdlib>

#include "measure.hpp"

namespace bench {
namespace {

using namespace kiln;

constexpr int chain_length = 1000;

template <bool Tracked>
Tensor<> first_addend(std::int64_t size) {
  return Tracked ? randn({size}).require_grad() : randn({size});
}

/// An add whose result is needed at once.
template <bool Tracked>
double add(std::int64_t size) {
  const Tensor<> a = first_addend<Tracked>(size);
  const Tensor<> b = randn({size});
  return time_each_result([&] { return a + b; });
}

/// An add in a chain of which only the end is needed.
template <bool Tracked>
double add_chain(std::int64_t size) {
  const Tensor<> a = first_addend<Tracked>(size);
  const Tensor<> b = randn({size});
  const double seconds = time_each_result([&] {
    Tensor<> x = a;
    for (int i = 0; i < chain_length; ++i) x = x + b;
    return x;
  });
  return seconds / chain_length;
}

double seconds(const timeval& time) {
  return static_cast<double>(time.tv_sec) + 1e-6 * static_cast<double>(time.tv_usec);
}

double processor_time_of_children() {
  rusage usage{};
  getrusage(RUSAGE_CHILDREN, &usage);
  return seconds(usage.ru_utime) + seconds(usage.ru_stime);
}

double compile_seconds(std::int64_t files) {
  // The shell gets the path in a variable, so that no character of it needs quoting.
  setenv("KILN_SOURCE_DIR", KILN_SOURCE_DIR, /*overwrite=*/1);
  constexpr const char* command = R"(cd "$KILN_SOURCE_DIR" &&
      CCACHE_DISABLE=1 ${CXX:-c++} -std=c++20 -O2 -c -o /dev/null -Iinclude benchmarks/compile/training.cpp)";
  if (files != 1) throw Error("compile has a size of 1");
  const double before = processor_time_of_children();
  if (std::system(command) != 0) throw Error("cannot compile benchmarks/compile/training.cpp");
  return processor_time_of_children() - before;
}

constexpr Workload workloads[] = {
    {"add", timed<add<false>>, {16}, {}, "{} floats"},
    {"add_tracked", timed<add<true>>, {16}, {}, "{} floats"},
    {"add_chain", timed<add_chain<false>>, {16}, {}, "{} floats"},
    {"add_chain_tracked", timed<add_chain<true>>, {16}, {}, "{} floats"},
    {"compile", timed<compile_seconds>, {1}, {}, "{} file"},
};
const Group group("overhead", workloads);

}  // namespace
}  // namespace bench
