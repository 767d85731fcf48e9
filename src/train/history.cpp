#include "kiln/train/history.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <set>

#include "core/error_context.hpp"
#include "platform/atomic_file.hpp"
#include "train/history_text.hpp"

namespace kiln {
namespace {

std::string csv_field(std::string text) {
  // The apostrophe keeps a spreadsheet from running the field as a formula.
  const std::size_t first = text.find_first_not_of(' ');
  if (first != std::string::npos && first == text.find_first_of("=+-@\t\r\n")) text.insert(0, 1, '\'');
  if (text.find_first_of(",;\"\t\r\n") == std::string::npos) return text;
  std::string quoted = "\"";
  for (const char c : text) quoted.append(c == '"' ? 2 : 1, c);
  return quoted + '"';
}

/// XML has no way to write control characters, U+FFFE or U+FFFF.
std::string xml_text(const std::string& name) {
  constexpr std::string_view replacement = "\xEF\xBF\xBD";
  std::string text = detail::as_utf8(name);
  for (const std::string_view banned : {"\xEF\xBF\xBE", "\xEF\xBF\xBF"}) {
    for (std::size_t at = text.find(banned); at != std::string::npos; at = text.find(banned, at))
      text.replace(at, banned.size(), replacement);
  }
  std::string escaped;
  for (const char c : text) {
    if (c == '<' || c == '>' || c == '&') {
      escaped += c == '<' ? "&lt;" : c == '>' ? "&gt;" : "&amp;";
    } else if (static_cast<unsigned char>(c) < ' ') {
      escaped += replacement;
    } else {
      escaped += c;
    }
  }
  return escaped;
}

/// A chart axis, which maps values to pixels and has ticks at round numbers.
class Axis {
 public:
  Axis(double first_pixel, double last_pixel) : first_pixel_(first_pixel), last_pixel_(last_pixel) {}

  void include(double value) {
    low_ = std::min(low_, value);
    high_ = std::max(high_, value);
  }

  /// Widens the range to whole ticks, and returns them.
  std::vector<double> settle() {
    if (low_ > high_) include(0);
    if (high_ - low_ <= 1e-6 * std::abs(high_)) include(high_ + std::max(1.0, std::abs(high_)));
    const double rough = high_ / 5 - low_ / 5;
    const double power = std::pow(10, std::floor(std::log10(rough)));
    const double spacing = power * (rough > 5 * power ? 10 : rough > 2 * power ? 5 : rough > power ? 2 : 1);
    const double first = std::floor(low_ / spacing);
    std::vector<double> ticks{first * spacing};
    while (ticks.back() < high_) ticks.push_back((first + static_cast<double>(ticks.size())) * spacing);
    low_ = ticks.front();
    high_ = ticks.back();
    return ticks;
  }

  double pixel(double value) const {
    return std::lerp(first_pixel_, last_pixel_, (value - low_) / (high_ - low_));
  }

 private:
  double first_pixel_;
  double last_pixel_;
  double low_ = std::numeric_limits<double>::infinity();
  double high_ = -std::numeric_limits<double>::infinity();
};

std::vector<std::pair<double, double>> points_of(const History& history, const std::string& name) {
  std::vector<std::pair<double, double>> points;
  for (const auto& [step, values] : history) {
    const auto found = values.find(name);
    if (found != values.end() && std::isfinite(found->second)) points.emplace_back(step, found->second);
  }
  return points;
}

}  // namespace

std::string detail::as_utf8(const std::string& text) {
  using Json = nlohmann::json;
  return Json::parse(Json(text).dump(-1, ' ', false, Json::error_handler_t::replace)).get<std::string>();
}

std::string detail::csv_text(const History& history) {
  std::set<std::string> names;
  for (const Record& record : history) {
    for (const auto& [name, value] : record.values) names.insert(name);
  }
  if (names.contains("step")) fail("the first column is called 'step'; give the value another name");
  std::string text = "step";
  for (const std::string& name : names) text += ',' + csv_field(name);
  for (const auto& [step, values] : history) {
    text += fmt::format("\n{}", step);
    for (const std::string& name : names)
      text += values.contains(name) ? fmt::format(",{:.9g}", values.at(name)) : ",";
  }
  return text + '\n';
}

std::string detail::svg_text(const History& history, const std::vector<std::string>& names) {
  constexpr std::array colours{"#1f6fb2", "#d9541e", "#2e8b57", "#8b4fb0"};
  Axis x(70, 690);
  Axis y(370, 40);
  for (const std::string& name : names) {
    for (const auto& [step, value] : points_of(history, name)) {
      x.include(step);
      y.include(value);
    }
  }
  std::string text =
      R"(<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 420" font-family="sans-serif" font-size="13">
<rect width="720" height="420" fill="white"/>
<text x="380" y="410" text-anchor="middle">step</text>
)";
  for (const double tick : x.settle())
    text +=
        fmt::format("<text x=\"{:.1f}\" y=\"390\" text-anchor=\"middle\">{:g}</text>\n", x.pixel(tick), tick);
  for (const double tick : y.settle()) {
    text +=
        fmt::format(
            R"(<path d="M70 {0:.1f}H690" stroke="#ddd"/><text x="62" y="{0:.1f}" dy="4" text-anchor="end">{1:g}</text>)",
            y.pixel(tick), tick) +
        '\n';
  }
  std::size_t drawn = 0;
  for (const std::string& name : names) {
    std::string line;
    std::string dots;
    for (const auto& [step, value] : points_of(history, name)) {
      line += fmt::format("{:.1f},{:.1f} ", x.pixel(step), y.pixel(value));
      dots += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="2.5"/>)", x.pixel(step), y.pixel(value));
    }
    if (line.empty()) continue;
    text +=
        fmt::format(
            R"(<g fill="{0}"><polyline points="{1}" fill="none" stroke="{0}" stroke-width="2"/>{2}<text x="{3}" y="24">{4}</text></g>)",
            colours[drawn % colours.size()], line, dots, 70 + 130 * drawn, xml_text(name)) +
        '\n';
    ++drawn;
  }
  return text + "</svg>\n";
}

void save_csv(const std::filesystem::path& path, const History& history) {
  const std::string text =
      detail::in_context(detail::about_file("save_csv", path), [&] { return detail::csv_text(history); });
  detail::write_atomically("save_csv", path, text);
}

void save_svg(const std::filesystem::path& path, const History& history,
              const std::vector<std::string>& names) {
  detail::write_atomically("save_svg", path, detail::svg_text(history, names));
}

}  // namespace kiln
