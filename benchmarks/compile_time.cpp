#include "compile_time.hpp"

#include <sys/resource.h>

#include <string>

#include "shell.hpp"

namespace bench {
namespace {

double seconds(const timeval& time) {
  return static_cast<double>(time.tv_sec) + 1e-6 * static_cast<double>(time.tv_usec);
}

double processor_time_of_children() {
  rusage usage{};
  getrusage(RUSAGE_CHILDREN, &usage);
  return seconds(usage.ru_utime) + seconds(usage.ru_stime);
}

}  // namespace

double compile_seconds() {
  const std::string root = shell_word(KILN_SOURCE_DIR);
  const double before = processor_time_of_children();
  output_of("CCACHE_DISABLE=1 ${CXX:-c++} -std=c++20 -O2 -c -o /dev/null -I" + root + "/include " + root +
            "/benchmarks/compile/training.cpp");
  return processor_time_of_children() - before;
}

}  // namespace bench
