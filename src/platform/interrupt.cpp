#include "kiln/platform/interrupt.hpp"

#include <array>
#include <atomic>
#include <csignal>

#include "core/fail.hpp"

namespace kiln {
namespace {

constexpr std::array signals{SIGINT, SIGTERM};

std::atomic<bool> is_guarded{false};
std::atomic<bool> has_arrived{false};
std::array<struct sigaction, signals.size()> earlier_handlers;
struct sigaction earlier_pipe_handler;

void restore_handlers() {
  for (std::size_t i = 0; i < signals.size(); ++i) sigaction(signals[i], &earlier_handlers[i], nullptr);
}

}  // namespace

InterruptGuard::InterruptGuard() {
  if (is_guarded.exchange(true)) detail::fail("InterruptGuard: there is one already");
  struct sigaction action{};
  action.sa_flags = SA_RESTART;
  action.sa_handler = [](int /*signal*/) {
    has_arrived = true;
    restore_handlers();
    // Ctrl-C also kills a pipe's reader, and printing progress must not kill this process before it saves.
    std::signal(SIGPIPE, SIG_IGN);
  };
  sigaction(SIGPIPE, nullptr, &earlier_pipe_handler);
  for (std::size_t i = 0; i < signals.size(); ++i) sigaction(signals[i], nullptr, &earlier_handlers[i]);
  for (const int number : signals) sigaction(number, &action, nullptr);
}

InterruptGuard::~InterruptGuard() {
  restore_handlers();
  sigaction(SIGPIPE, &earlier_pipe_handler, nullptr);
  has_arrived = false;
  is_guarded = false;
}

bool InterruptGuard::is_raised() { return has_arrived; }

}  // namespace kiln
