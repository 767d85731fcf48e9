#pragma once

#include <cstdint>
#include <cstdio>
#include <functional>
#include <memory>
#include <optional>
#include <string>

namespace kiln {

struct ProgressBarOptions {
  /// What starts the line, such as "epoch 1/2".
  std::string label = {};
  /// What is counted, in the plural.
  std::string unit = "items";
  /// If null, the bar shows nothing, which suits all ranks but the first.
  std::FILE* stream = stderr;
  /// The least time between two lines, in seconds: by default 0.1 on a terminal, else 5.
  std::optional<double> interval = {};
};

/// Shows how far a loop has come, how fast it goes and how long it has left: on a terminal as one line that
/// is redrawn, elsewhere as plain lines. One thread at a time may use it.
///
///     ProgressBar bar(60000, {.label = "epoch 1", .unit = "images"});
///     bar.watch("loss", [&] { return loss.item<double>(); });
///     for (...) {
///       loss = step(...);
///       bar.advance(128);
///     }
class ProgressBar {
 public:
  explicit ProgressBar(std::int64_t total, ProgressBarOptions options = {});
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  /// Ends an unfinished line, so that later output starts on a new line.
  ~ProgressBar();

  /// Adds a field to the line. `value` is called only when the bar is drawn, so it may wait for a device.
  void watch(std::string name, std::function<double()> value);

  /// Counts finished items, and draws if the interval has passed or the total is reached.
  void advance(std::int64_t count = 1);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace kiln
