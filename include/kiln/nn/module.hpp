#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <unordered_set>
#include <vector>

#include "kiln/nn/parameter.hpp"

/// Makes a struct a module by listing its parameters, buffers and modules, or vectors and optionals of those.
/// It goes after the fields, in a public section.
#define KILN_MODULE(...)                                         \
  auto kiln_fields() { return std::tie(__VA_ARGS__); }           \
  auto kiln_fields() const { return std::tie(__VA_ARGS__); }     \
  static const char* kiln_field_names() { return #__VA_ARGS__; } \
  static_assert(true, "a semicolon follows")

namespace kiln {
namespace nn {

/// A type that uses `KILN_MODULE`.
template <class M>
concept Module = requires(const M& module) { module.kiln_fields(); };

}  // namespace nn

namespace detail {

/// The names in `KILN_MODULE`'s list.
std::vector<std::string_view> split_field_names(std::string_view list);

/// `path.name`, or `name` at the root.
std::string child_path(const std::string& path, std::string_view name);

/// Calls `visit(path, field)` for each parameter and buffer below `item`, in the order of declaration.
template <class Item, class Visit>
void visit_fields(Item& item, const std::string& path, const Visit& visit) {
  if constexpr (nn::Module<Item>) {
    const std::vector<std::string_view> names = split_field_names(item.kiln_field_names());
    [[maybe_unused]] std::size_t next = 0;
    std::apply([&](auto&... fields) { (visit_fields(fields, child_path(path, names[next++]), visit), ...); },
               item.kiln_fields());
  } else if constexpr (requires { item.cell(); }) {
    visit(path, item);
  } else if constexpr (requires { item.has_value(); }) {
    if (item) visit_fields(*item, path, visit);
  } else {
    static_assert(
        requires { item[item.size()]; },
        "KILN_MODULE takes parameters, buffers and modules, and vectors and optionals of them");
    for (std::size_t i = 0; i < item.size(); ++i)
      visit_fields(item[i], child_path(path, std::to_string(i)), visit);
  }
}

/// The backend of the first parameter or buffer in a list of field types, or `Default` if there is none.
/// `Seen` holds the modules that have been opened, since a module may contain a vector of its own type.
template <class Seen, class... Items>
struct FirstBackend {
  using Type = Default;
};
template <class Seen, class Item, class... Rest>
struct FirstBackend<Seen, Item, Rest...> : FirstBackend<Seen, Rest...> {};
template <class Seen, class B, class... Rest>
struct FirstBackend<Seen, nn::Parameter<B>, Rest...> {
  using Type = B;
};
template <class Seen, class B, class... Rest>
struct FirstBackend<Seen, nn::Buffer<B>, Rest...> {
  using Type = B;
};
template <class Seen, class... Fields, class... Rest>
struct FirstBackend<Seen, std::tuple<Fields...>, Rest...>
    : FirstBackend<Seen, std::remove_cvref_t<Fields>..., Rest...> {};
template <class Seen, class Container, class... Rest>
  requires(!nn::Module<Container>) && requires { typename Container::value_type; }
struct FirstBackend<Seen, Container, Rest...> : FirstBackend<Seen, typename Container::value_type, Rest...> {
};
template <class... Seen, nn::Module M, class... Rest>
  requires(!std::is_same_v<M, Seen> && ...)
struct FirstBackend<std::tuple<Seen...>, M, Rest...>
    : FirstBackend<std::tuple<Seen..., M>, decltype(std::declval<const M&>().kiln_fields()), Rest...> {};

template <class M>
using BackendOf = typename FirstBackend<std::tuple<>, M>::Type;

}  // namespace detail

namespace nn {

/// The cell of each of a module's parameters, once even if it is tied, in the order of declaration.
template <Module M>
std::vector<Cell<detail::BackendOf<M>>> parameters(const M& module) {
  using B = detail::BackendOf<M>;
  std::vector<Cell<B>> cells;
  std::unordered_set<const void*> seen;
  detail::visit_fields(module, "", [&]<class F>(const std::string& /*path*/, const F& field) {
    static_assert(std::is_same_v<decltype(field.value()), Tensor<B>>,
                  "a module's fields must share one backend type");
    if (std::is_base_of_v<Parameter<B>, F> &&
        seen.insert(detail::CellAccess::any(field.cell()).identity()).second) {
      cells.push_back(field.cell());
    }
  });
  return cells;
}

/// The value of each parameter and buffer, detached, under PyTorch's dotted name: "layers.0.weight".
template <Module M>
std::map<std::string, Tensor<detail::BackendOf<M>>> state_dict(const M& module) {
  std::map<std::string, Tensor<detail::BackendOf<M>>> values;
  detail::visit_fields(module, "", [&](const std::string& path, const auto& field) {
    values.emplace(path, field.value().detach());
  });
  return values;
}

}  // namespace nn
}  // namespace kiln
