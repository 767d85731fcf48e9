#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "core/fail.hpp"
#include "kiln/runtime/profile.hpp"

namespace kiln {
namespace {

/// The totals of the kernels in one line of the table.
struct Total {
  void add(const Profile& profile, const Profile::Kernel& kernel) {
    ++calls;
    seconds += kernel.seconds;
    least_seconds += profile.least_seconds(kernel);
    bytes += kernel.bytes;
    operations += kernel.operations;
  }

  std::string line(double all_seconds, std::string_view title) const {
    const auto per_second = [&](double amount) { return seconds > 0 ? amount / seconds : 0; };
    return fmt::format("{:5.1f}% {:10.1f} {:6} {:9.1f} {:8.1f} {:9.1f} {:9.1f} {:6.0f}%  {}\n",
                       all_seconds > 0 ? 100 * seconds / all_seconds : 0, seconds * 1e6, calls, bytes / 1e6,
                       per_second(bytes) / 1e9, operations / 1e6, per_second(operations) / 1e9,
                       100 * per_second(least_seconds), title);
  }

  std::int64_t calls = 0;
  double seconds = 0;
  double least_seconds = 0;
  double bytes = 0;
  double operations = 0;
};

std::string title_of(const Profile::Kernel& kernel) { return kernel.name + "  " + kernel.problem; }

}  // namespace

double Profile::least_seconds(const Kernel& kernel) const {
  const auto at_rate = [](double amount, double rate) { return rate > 0 ? amount / rate : 0; };
  const auto ceiling = operations_per_second.find(kernel.dtype);
  const bool computes = kernel.is_product && ceiling != operations_per_second.end();
  return std::max(at_rate(kernel.bytes, bytes_per_second),
                  computes ? at_rate(kernel.operations, ceiling->second) : 0);
}

std::string Profile::table(std::size_t rows) const {
  std::map<std::string, Total> by_title;
  Total all;
  for (const Kernel& kernel : kernels) {
    by_title[title_of(kernel)].add(*this, kernel);
    all.add(*this, kernel);
  }
  std::vector<std::pair<std::string, Total>> lines(by_title.begin(), by_title.end());
  std::ranges::sort(lines, {}, [](const auto& line) {
    return std::pair(-line.second.seconds, std::string_view(line.first));
  });
  lines.resize(std::min(lines.size(), rows));

  std::string text = fmt::format("{}: {:.1f} us with the host's part; ceilings of {:.1f} GB/s", device,
                                 seconds * 1e6, bytes_per_second / 1e9);
  for (const auto& [dtype, rate] : operations_per_second)
    text += fmt::format(", {:.1f} GFLOP/s in {}", rate / 1e9, dtype);
  text += "\n share         us  calls        MB     GB/s     MFLOP   GFLOP/s ceiling  kernel\n";
  for (const auto& [title, total] : lines) {
    text += total.line(all.seconds, title);
    by_title.erase(title);
  }
  Total rest;
  for (const Kernel& kernel : kernels) {
    if (by_title.contains(title_of(kernel))) rest.add(*this, kernel);
  }
  if (rest.calls > 0) text += rest.line(all.seconds, fmt::format("{} more", by_title.size()));
  return text + all.line(all.seconds, "all");
}

std::string Profile::chrome_trace() const {
  using nlohmann::json;
  json events =
      json::array({{{"ph", "M"}, {"name", "process_name"}, {"pid", 0}, {"args", {{"name", device}}}}});
  for (const Kernel& kernel : kernels) {
    events.push_back({{"ph", "X"},
                      {"name", kernel.name},
                      {"pid", 0},
                      {"tid", kernel.thread},
                      {"ts", kernel.start * 1e6},
                      {"dur", kernel.seconds * 1e6},
                      {"args",
                       {{"problem", kernel.problem},
                        {"bytes", kernel.bytes},
                        {"operations", kernel.operations},
                        {"us at the ceiling", least_seconds(kernel) * 1e6}}}});
  }
  return json{{"traceEvents", std::move(events)}}.dump(-1, ' ', false, json::error_handler_t::replace);
}

}  // namespace kiln
