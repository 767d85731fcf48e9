#include "kiln/train/progress_bar.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <utility>
#include <vector>

#include "core/fail.hpp"
#include "platform/host.hpp"
#include "train/progress_line.hpp"

namespace kiln {
namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

/// Leaves out the last column, since some terminals wrap as soon as it is written.
std::size_t usable_width(std::FILE* stream) { return detail::terminal_columns(stream) - 1; }

/// Goes back to the start of the terminal's line, and erases what is left of the old one.
std::string redrawn(const std::string& line) { return fmt::format("\r{}\x1b[K", line); }

/// Ignores errors, since a failing stream is no reason to stop the work that it reports on.
void write(std::FILE* stream, const std::string& text) {
  std::fputs(text.c_str(), stream);
  std::fflush(stream);
}

}  // namespace

struct ProgressBar::State {
  detail::Progress progress;
  std::vector<std::function<double()>> readers;
  std::FILE* stream = nullptr;
  bool redraws = false;
  double interval = 0;
  Clock::time_point start = Clock::now();
  Clock::time_point last_drawn = start;
  bool line_is_open = false;
  bool finished = false;

  void draw() {
    for (std::size_t i = 0; i < readers.size(); ++i) progress.fields[i].second = readers[i]();
    // The clock is read after the fields, so that the time includes the work that they waited for.
    progress.elapsed_seconds = seconds_since(start);
    finished = progress.done == progress.total;
    line_is_open = redraws && !finished;

    const std::string line =
        redraws ? redrawn(detail::fitted_line(progress, usable_width(stream))) : detail::plain_line(progress);
    write(stream, line_is_open ? line : line + '\n');
    last_drawn = Clock::now();
  }
};

ProgressBar::ProgressBar(std::int64_t total, ProgressBarOptions options) : state_(std::make_unique<State>()) {
  if (total < 0) detail::fail("ProgressBar: expected a total of 0 or more, got {}", total);
  state_->progress.label = std::move(options.label);
  state_->progress.unit = std::move(options.unit);
  state_->progress.total = total;
  state_->stream = options.stream;
  state_->finished = options.stream == nullptr;
  state_->redraws = options.stream != nullptr && detail::can_redraw(options.stream);
  state_->interval = options.interval.value_or(state_->redraws ? 0.1 : 5);
  if (std::isnan(state_->interval) || state_->interval < 0) {
    detail::fail("ProgressBar: expected an interval of 0 seconds or more, got {}", state_->interval);
  }
}

ProgressBar::~ProgressBar() {
  if (state_->line_is_open) write(state_->stream, "\n");
}

void ProgressBar::watch(std::string name, std::function<double()> value) {
  if (!value) detail::fail("ProgressBar::watch: expected a function for '{}', got an empty one", name);
  state_->progress.fields.emplace_back(std::move(name), 0);
  state_->readers.push_back(std::move(value));
}

void ProgressBar::advance(std::int64_t count) {
  if (count < 0) detail::fail("ProgressBar::advance: expected a count of 0 or more, got {}", count);
  if (state_->finished) return;
  detail::Progress& progress = state_->progress;
  progress.done += std::min(count, progress.total - progress.done);
  if (progress.done == progress.total || seconds_since(state_->last_drawn) >= state_->interval)
    state_->draw();
}

}  // namespace kiln
