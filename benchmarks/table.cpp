#include "table.hpp"

#include <fmt/format.h>

#include <array>
#include <bit>
#include <cstdio>
#include <string>

namespace bench {
namespace {

using Row = std::array<std::string, 7>;
constexpr std::array<std::size_t, 7> widths = {17, 11, 9, 24, 26, 9, 8};
constexpr std::size_t own_columns = 4;

void print(const Row& row, bool with_peer) {
  for (std::size_t i = 0; i < (with_peer ? row.size() : own_columns); ++i) {
    fmt::print("| {:<{}} ", row[i], widths[i]);
  }
  fmt::print("|\n");
  std::fflush(stdout);
}

/// At least three significant digits.
std::string number(double value) {
  return fmt::format("{:.{}f}", value, value < 10 ? 2 : value < 100 ? 1 : 0);
}

std::string size(std::int64_t count, std::string_view unit) {
  const auto bits = static_cast<std::uint64_t>(count);
  if (count >= 1 << 20 && std::has_single_bit(bits))
    return fmt::format("2^{} {}", std::countr_zero(bits), unit);
  return fmt::format("{} {}", count, unit);
}

std::string rate(Work work, double per_second, std::optional<double> copy_rate) {
  switch (work) {
    case Work::flops:
      return per_second < 1e12 ? number(per_second / 1e9) + " GFLOP/s"
                               : number(per_second / 1e12) + " TFLOP/s";
    case Work::bytes:
      return number(per_second / 1e9) + " GB/s" +
             (copy_rate ? fmt::format(", {:.0f}% of copy", 100 * per_second / *copy_rate) : "");
    case Work::images: return number(per_second) + " images/s";
    case Work::none: break;
  }
  return {};
}

}  // namespace

std::string duration(double seconds) {
  if (seconds >= 1) return number(seconds) + " s";
  if (seconds >= 1e-3) return number(seconds * 1e3) + " ms";
  if (seconds >= 1e-6) return number(seconds * 1e6) + " us";
  return number(seconds * 1e9) + " ns";
}

void print_head(bool with_peer) {
  print({"case", "size", "Kiln", "Kiln's rate", "PyTorch variant", "PyTorch", "speed-up"}, with_peer);
  Row rule;
  for (std::size_t i = 0; i < rule.size(); ++i) rule[i] = std::string(widths[i], '-');
  print(rule, with_peer);
}

void print_rows(const Case& which, const Result& result, std::optional<double> copy_rate, bool with_peer) {
  Row row = {std::string(which.name), size(result.size, which.size_unit), duration(result.seconds),
             rate(which.work, amount_of(which.work, result.size) / result.seconds, copy_rate)};
  if (result.peer.empty()) print(row, with_peer);
  for (const PeerTime& peer : result.peer) {
    row[own_columns] = peer.variant;
    row[own_columns + 1] = duration(peer.seconds);
    row[own_columns + 2] = number(peer.seconds / result.seconds) + "x";
    print(row, with_peer);
    row = {};
  }
}

}  // namespace bench
