#include "common/phase_forms.hpp"

#include <algorithm>
#include <array>
#include <functional>
#include <numeric>
#include <optional>
#include <utility>

#include "common/conv_phases.hpp"
#include "core/arithmetic.hpp"

namespace kiln::detail::common {
namespace {

/// Past this many columns, a longer span only multiplies more zeros.
constexpr std::int64_t most_spanned_columns = 128;
/// A form that does this many times the necessary multiplications cannot be the fastest.
constexpr double most_waste = 8;

std::int64_t floor_div(std::int64_t number, std::int64_t divisor) {
  return number / divisor - (number % divisor < 0 ? 1 : 0);
}

PhaseAxis separate(const ops::WindowAxis& axis) {
  PhaseAxis plan{.positions = ceil_div(axis.input, axis.stride)};
  for (const ConvPhase& phase : conv_phases(axis)) {
    plan.groups.push_back({phase.residue, phase.taps, phase.shift});
    plan.shift_step = phase.shift_step;
  }
  std::ranges::sort(plan.groups, {},
                    [](const PhaseAxis::Group& group) { return std::pair(-group.taps, group.residue); });
  return plan;
}

PhaseAxis folded_from(const ops::WindowAxis& axis, std::int64_t span, std::int64_t origin) {
  const std::int64_t width = span * axis.stride;
  const std::int64_t highest = floor_div(origin + width - 1 + axis.padding, axis.stride);
  const std::int64_t lowest =
      -floor_div((axis.size - 1) * axis.dilation - origin - axis.padding, axis.stride);
  return {.positions = ceil_div(axis.input - origin, width),
          .origin = origin,
          .span = span,
          .width = width,
          .groups = {{0, highest - lowest + 1, highest}}};
}

/// Aligning blocks with the windows minimizes taps, and aligning them with the input minimizes blocks.
PhaseAxis folded(const ops::WindowAxis& axis, std::int64_t span) {
  const std::int64_t with_windows = floor_div(axis.padding, axis.stride) * axis.stride - axis.padding;
  const auto work = [](const PhaseAxis& plan) { return plan.positions * plan.groups[0].taps; };
  return std::ranges::min(folded_from(axis, span, 0), folded_from(axis, span, with_windows), {}, work);
}

template <class Factor>
std::int64_t product_over(const std::vector<PhaseAxis>& axes, Factor factor) {
  std::int64_t product = 1;
  for (const PhaseAxis& axis : axes) product *= std::invoke(factor, axis);
  return product;
}

/// The span of the last axis, of the one before it, and so on; 0 for an axis that is not folded.
struct Folding {
  std::string_view name;
  std::array<std::int64_t, 3> spans;
};
constexpr Folding foldings[] = {{"phases", {0, 0, 0}},      {"folded", {1, 1, 1}},
                                {"folded-rows", {1, 0, 0}}, {"folded-x2", {2, 1, 1}},
                                {"folded-x4", {2, 2, 1}},   {"folded-x8", {4, 2, 1}}};

}  // namespace

std::int64_t PhaseAxis::lowest_shift() const {
  std::optional<std::int64_t> lowest;
  for (const Group& group : groups) {
    const std::int64_t last = group.shift - (group.taps - 1) * shift_step;
    if (group.taps > 0) lowest = std::min(lowest.value_or(last), last);
  }
  return lowest.value_or(0);
}

std::int64_t PhaseForm::products() const {
  return product_over(axes, [](const PhaseAxis& axis) { return std::ssize(axis.groups); });
}

std::int64_t PhaseForm::positions() const { return product_over(axes, &PhaseAxis::positions); }

std::int64_t PhaseForm::width() const { return product_over(axes, &PhaseAxis::width); }

std::int64_t PhaseForm::packet(const ops::Window& window, std::int64_t in_channels) const {
  return in_channels *
         std::gcd(std::gcd(axes.back().width, axes.back().origin), window.axes[window.rank - 1].input);
}

std::int64_t PhaseForm::most_taps() const {
  return product_over(axes, [](const PhaseAxis& axis) { return axis.groups[0].taps; });
}

std::int64_t PhaseForm::all_taps() const {
  return product_over(axes, [](const PhaseAxis& axis) {
    std::int64_t taps = 0;
    for (const PhaseAxis::Group& group : axis.groups) taps += group.taps;
    return taps;
  });
}

std::vector<PhaseForm> phase_forms(const ops::Window& window, std::int64_t in_channels) {
  std::vector<PhaseForm> forms;
  for (const auto& [name, spans] : foldings) {
    PhaseForm form{name, {}};
    double width = 1;
    double taps = 1;
    for (int i = 0; i < window.rank; ++i) {
      const std::int64_t span = spans[window.rank - 1 - i];
      const PhaseAxis& axis =
          form.axes.emplace_back(span > 0 ? folded(window.axes[i], span) : separate(window.axes[i]));
      width *= static_cast<double>(axis.width);
      taps *= static_cast<double>(span > 0 ? axis.groups[0].taps * axis.width / span : window.axes[i].size);
    }
    const bool is_new = std::ranges::none_of(forms, [&](const PhaseForm& other) {
      return std::ranges::equal(other.axes, form.axes, {}, &PhaseAxis::width, &PhaseAxis::width);
    });
    const bool is_too_wide = spans[0] > 1 && width * static_cast<double>(in_channels) > most_spanned_columns;
    if (is_new && !is_too_wide && taps <= most_waste * static_cast<double>(window.taps()))
      forms.push_back(std::move(form));
  }
  return forms;
}

std::vector<PhaseProduct> list_products(const PhaseForm& form) {
  std::vector<PhaseProduct> products(1);
  for (const PhaseAxis& axis : form.axes) {
    for (const PhaseProduct& outer : std::exchange(products, {})) {
      for (const PhaseAxis::Group& group : axis.groups) products.emplace_back(outer).push_back(group);
    }
  }
  return products;
}

}  // namespace kiln::detail::common
