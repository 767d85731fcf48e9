#include "runtime/log.hpp"

#include <atomic>
#include <iostream>
#include <mutex>

#include "core/fork.hpp"
#include "kiln/core/immortal.hpp"
#include "platform/host.hpp"

namespace kiln::detail::runtime {
namespace {

struct Log {
  Mutex mutex;
  std::atomic<std::ostream*> stream{is_switched_on("KILN_FUSION_LOG") ? &std::cerr : nullptr};
};

Log& the_log() {
  static Immortal<Log> log;
  return *log;
}

}  // namespace

void set_log(std::ostream* stream) {
  const std::scoped_lock lock(the_log().mutex);
  the_log().stream = stream;
}

bool is_logging() { return the_log().stream.load(std::memory_order_relaxed) != nullptr; }

void write_log(std::string_view text) {
  const std::scoped_lock lock(the_log().mutex);
  if (std::ostream* const stream = the_log().stream) *stream << text << std::flush;
}

}  // namespace kiln::detail::runtime
