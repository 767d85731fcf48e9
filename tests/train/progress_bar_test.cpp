#include "kiln/train/progress_bar.hpp"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "support/checks.hpp"
#include "train/progress_line.hpp"

namespace kiln::test {
namespace {

/// A stream that is no terminal.
class Log {
 public:
  Log() = default;
  Log(const Log&) = delete;
  Log& operator=(const Log&) = delete;
  ~Log() {
    std::fclose(stream_);
    std::free(text_);
  }

  std::FILE* stream() const { return stream_; }
  /// What has been flushed.
  std::string text() const { return size_ == 0 ? std::string() : std::string(text_, size_); }

 private:
  char* text_ = nullptr;
  std::size_t size_ = 0;
  std::FILE* stream_ = open_memstream(&text_, &size_);
};

/// What a terminal of 50 columns and of the type `term` receives from a bar that stops after `steps` of 3.
std::string terminal_output(const char* term, int steps) {
  const int screen = posix_openpt(O_RDWR | O_NOCTTY);
  if (screen < 0 || grantpt(screen) != 0 || unlockpt(screen) != 0) return {};
  std::FILE* const stream = fdopen(open(ptsname(screen), O_WRONLY | O_NOCTTY), "w");
  const winsize size{.ws_row = 24, .ws_col = 50, .ws_xpixel = 0, .ws_ypixel = 0};
  ioctl(screen, TIOCSWINSZ, &size);

  const char* const outer = std::getenv("TERM");
  const std::string outer_term = outer != nullptr ? outer : "";
  setenv("TERM", term, 1);
  {
    ProgressBar bar(3, {.label = std::string(60, 'x'), .stream = stream, .interval = 0});
    for (int step = 0; step < steps; ++step) bar.advance();
  }
  unsetenv("TERM");
  if (!outer_term.empty()) setenv("TERM", outer_term.c_str(), 1);
  std::fclose(stream);

  std::string output;
  for (char letter = 0; read(screen, &letter, 1) == 1;) output += letter;
  close(screen);
  return output;
}

detail::Progress halfway() { return {"epoch 1", "images", 500, 1000, 2, {{"loss", 0.25}}}; }

TEST(ProgressLine, ShowsFieldsRateAndTimeLeft) {
  EXPECT_EQ(plain_line(halfway()), "epoch 1  50%   500/1000  loss 0.2500  250 images/s  0:02 left");
  EXPECT_EQ(detail::plain_line({"", "steps", 1, 3, 2000, {}}), " 33%  1/3  0.00 steps/s  1:06:40 left");
  EXPECT_EQ(detail::plain_line({"", "steps", 3, 3, 75, {}}), "100%  3/3  0.04 steps/s  took 1:15");
}

TEST(ProgressLine, CopesWithNoProgressAndNoWork) {
  EXPECT_EQ(detail::plain_line({"", "items", 0, 5, 0, {{"loss", NAN}}}),
            "  0%  0/5  loss nan  0.00 items/s  ? left");
  EXPECT_EQ(detail::plain_line({"", "items", 0, 0, 0, {}}), "100%  0/0  0.00 items/s  took 0:00");
}

TEST(ProgressLine, IsFullOnlyAtTheEnd) {
  EXPECT_TRUE(detail::plain_line({"", "items", INT64_MAX - 1, INT64_MAX, 1, {}}).starts_with(" 99%"));
}

TEST(ProgressLine, GivesUpTheBarAndThenTheCount) {
  EXPECT_EQ(fitted_line(halfway(), 74),
            "epoch 1  50% [=====     ]   500/1000  loss 0.2500  250 images/s  0:02 left");
  EXPECT_EQ(fitted_line(halfway(), 62), plain_line(halfway()));
  EXPECT_EQ(fitted_line(halfway(), 55), "epoch 1  50%  loss 0.2500  250 images/s  0:02 left");
  for (std::size_t width = 0; width < 200; ++width) EXPECT_LE(fitted_line(halfway(), width).size(), width);
}

TEST(ProgressLine, IsNotCutInsideACharacter) {
  EXPECT_EQ(detail::fitted_line({"ééé", "items", 0, 1, 0, {}}, 2), "éé");
}

TEST(ProgressBar, WritesPlainLinesToALog) {
  const Log log;
  ProgressBar bar(4, {.label = "fit", .stream = log.stream(), .interval = 0});
  double loss = 0;
  bar.watch("loss", [&] { return loss += 1; });
  bar.advance();
  bar.advance(3);
  const std::string text = log.text();
  EXPECT_TRUE(text.starts_with("fit  25%  1/4  loss 1.000  ")) << text;
  EXPECT_NE(text.find(" left\nfit 100%  4/4  loss 2.000  "), std::string::npos) << text;
  EXPECT_EQ(text.find_first_of("\r\x1b"), std::string::npos);
}

TEST(ProgressBar, ReadsAFieldOnlyToDrawIt) {
  const Log log;
  int reads = 0;
  ProgressBar bar(1000, {.stream = log.stream(), .interval = 3600});
  bar.watch("loss", [&] { return ++reads; });
  for (int step = 0; step < 999; ++step) bar.advance();
  EXPECT_EQ(reads, 0);
  EXPECT_EQ(log.text(), "");
  bar.advance();
  EXPECT_EQ(reads, 1);
}

TEST(ProgressBar, EndsOnceAtTheTotal) {
  const Log log;
  ProgressBar bar(5, {.stream = log.stream(), .interval = 0});
  bar.advance(INT64_MAX);
  bar.advance();
  EXPECT_TRUE(log.text().starts_with("100%  5/5"));
  EXPECT_EQ(std::ranges::count(log.text(), '\n'), 1);
}

TEST(ProgressBar, RedrawsOneLineWithinATerminalsWidth) {
  const std::string frame = std::string("\r").append(49, 'x').append("\x1b[K");
  const std::string finished = terminal_output("xterm", 3);
  if (finished.empty()) GTEST_SKIP() << "there is no pseudo-terminal";
  EXPECT_EQ(finished, frame + frame + frame + "\r\n");
  EXPECT_EQ(terminal_output("xterm", 1), frame + "\r\n");
  EXPECT_EQ(terminal_output("dumb", 3).find('\x1b'), std::string::npos);
}

TEST(ProgressBar, WithoutAStreamNeverDraws) {
  int reads = 0;
  ProgressBar bar(2, {.stream = nullptr, .interval = 0});
  bar.watch("loss", [&] { return ++reads; });
  bar.advance(2);
  EXPECT_EQ(reads, 0);
}

TEST(ProgressBar, RefusesBadArguments) {
  EXPECT_ERROR("a total of 0 or more, got -1", ProgressBar(-1));
  EXPECT_ERROR("an interval of 0 seconds or more", ProgressBar(1, {.interval = NAN}));
  EXPECT_ERROR("a count of 0 or more, got -2", ProgressBar(1).advance(-2));
  EXPECT_ERROR("a function for 'loss'", ProgressBar(1).watch("loss", {}));
}

}  // namespace
}  // namespace kiln::test
