#include "train/progress_line.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <string_view>

namespace kiln::detail {
namespace {

constexpr std::size_t narrowest_bar = 8;
constexpr std::size_t widest_bar = 32;

/// Text is UTF-8, and each code point is assumed to take one column.
bool starts_column(char byte) { return (static_cast<unsigned char>(byte) & 0xc0U) != 0x80U; }

std::size_t columns(std::string_view text) { return std::ranges::count_if(text, starts_column); }

std::string clip(const std::string& text, std::size_t width) {
  std::size_t used = 0;
  const auto past_width = [&](char byte) { return starts_column(byte) && ++used > width; };
  return {text.begin(), std::ranges::find_if(text, past_width)};
}

std::string clock_time(double seconds) {
  constexpr double longest = 1e4 * 3600;
  if (!std::isfinite(seconds) || seconds >= longest) return "?";
  const long whole = std::lround(seconds);
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

/// Rounds down, so that only a finished loop shows as full.
std::size_t share_of(std::size_t whole, const Progress& progress) {
  if (progress.done == progress.total) return whole;
  const double share =
      static_cast<double>(whole) * static_cast<double>(progress.done) / static_cast<double>(progress.total);
  return std::min(static_cast<std::size_t>(share), whole - 1);
}

std::string heading(const Progress& progress) {
  return fmt::format("{}{}{:3}%", progress.label, progress.label.empty() ? "" : " ", share_of(100, progress));
}

std::string bar(const Progress& progress, std::size_t width) {
  const std::size_t cells = width - std::string_view(" []").size();
  return fmt::format(" [{:<{}}]", std::string(share_of(cells, progress), '='), cells);
}

std::string count(const Progress& progress) {
  return fmt::format("  {:{}}/{}", progress.done, std::to_string(progress.total).size(), progress.total);
}

std::string figures(const Progress& progress) {
  std::string text;
  for (const auto& [name, value] : progress.fields) text += fmt::format("  {} {:#.4g}", name, value);

  const double rate =
      progress.elapsed_seconds > 0 ? static_cast<double>(progress.done) / progress.elapsed_seconds : 0;
  text += fmt::format("  {:.{}f} {}/s  ", rate, rate < 100 ? 2 : 0, progress.unit);
  if (progress.done == progress.total) return text + "took " + clock_time(progress.elapsed_seconds);
  return text + clock_time(static_cast<double>(progress.total - progress.done) / rate) + " left";
}

}  // namespace

std::string plain_line(const Progress& progress) {
  return heading(progress) + count(progress) + figures(progress);
}

std::string fitted_line(const Progress& progress, std::size_t width) {
  std::string plain = plain_line(progress);
  if (columns(plain) > width) return clip(heading(progress) + figures(progress), width);
  const std::size_t room = width - columns(plain);
  if (room < narrowest_bar) return plain;
  return heading(progress) + bar(progress, std::min(room, widest_bar)) + count(progress) + figures(progress);
}

}  // namespace kiln::detail
