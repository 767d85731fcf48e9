#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <vector>

#include "kiln/nn/parameter.hpp"

/// Makes a struct a module by listing its parameters, buffers, modes and modules, or vectors and optionals of
/// those. It goes after the fields, in a public section.
#define KILN_MODULE(...)                                           \
  auto kiln_fields() const { return std::tie(__VA_ARGS__); }       \
  static const char* kiln_field_names() { return #__VA_ARGS__; }   \
  static_assert(std::is_class_v<decltype(std::tie(__VA_ARGS__))>); \
  ::kiln::detail::ModuleTag kiln_tag { this }

namespace kiln {
namespace nn {

/// A type that uses `KILN_MODULE`.
template <class M>
concept Module = requires(const M& module) { module.kiln_fields(); };

}  // namespace nn

namespace detail {

/// Splits the stringified argument list of `KILN_MODULE` into names.
std::vector<std::string_view> split_field_names(std::string_view list);

/// `path.name`, or `name` at the root.
std::string child_path(const std::string& path, std::string_view name);

/// A compiler-generated string that contains the name of `T`.
template <class T>
const char* type_signature() {
  return __PRETTY_FUNCTION__;
}

/// A flat, type-erased list of a module's contents in declaration order, so that functions on modules are
/// compiled once. It points into the module.
struct Inventory {
  struct Field {
    std::string path;
    const AnyCell* cell;
    bool is_parameter;
  };

  struct Module {
    std::string path;
    const char* type_signature;
    /// The range in `fields` that belongs to this module and its children.
    std::size_t first_field;
    std::size_t end_field;
    /// The module object, whose class may derive from the one that declares `KILN_MODULE`.
    const void* address;
    std::size_t bytes;
    const ModuleTag* tag;
    /// The bytes of the members that its `KILN_MODULE` lists, and of its tag.
    std::vector<std::span<const std::byte>> listed = {};
  };

  std::vector<Field> fields;
  std::vector<Module> modules;
  std::vector<const Setting*> modes;
  /// The registry entries of all fields and modes.
  std::vector<const Resident*> residents;

  void add(const Resident& resident, const std::string& path);

  /// Adds the fields and modes that calling `copy` copies, such as a lambda's captures. The fields are named
  /// by their positions.
  void add_copied_by(const std::function<void()>& copy, const std::string& path);

  /// `B` is the backend of all parameters and buffers.
  template <class B, class Item>
  void add(const Item& item, const std::string& path) {
    if constexpr (nn::Module<Item>) {
      const std::size_t index = modules.size();
      modules.push_back(
          {path, type_signature<Item>(), fields.size(), 0, &item, sizeof(Item), &item.kiln_tag});
      const std::vector<std::string_view> names = split_field_names(item.kiln_field_names());
      [[maybe_unused]] std::size_t next = 0;
      const auto add_members = [&](const auto&... members) {
        modules[index].listed = {bytes_of(item.kiln_tag), bytes_of(members)...};
        (add_member<B>(members, path, names[next++]), ...);
      };
      std::apply(add_members, item.kiln_fields());
      modules[index].end_field = fields.size();
    } else if constexpr (std::is_same_v<Item, nn::Mode>) {
      add(item.resident_, path);
    } else if constexpr (requires { item.cell(); }) {
      static_assert(std::is_same_v<decltype(item.value()), Tensor<B>>,
                    "a module's fields must share one backend type");
      add(item.resident_, path);
    } else if constexpr (requires { item.has_value(); }) {
      if (item) add<B>(*item, path);
    } else {
      static_assert(
          requires { item[item.size()]; },
          "KILN_MODULE takes parameters, buffers, modes and modules, and vectors and optionals of them");
      for (std::size_t i = 0; i < item.size(); ++i) add<B>(item[i], child_path(path, std::to_string(i)));
    }
  }

 private:
  static std::span<const std::byte> bytes_of(const auto& member) {
    return {reinterpret_cast<const std::byte*>(&member), sizeof(member)};
  }

  /// A member with `list_in` names its contents itself.
  template <class B, class Member>
  void add_member(const Member& member, const std::string& path, std::string_view name) {
    if constexpr (requires { member.list_in(*this, path); }) {
      member.list_in(*this, path);
    } else {
      add<B>(member, child_path(path, name));
    }
  }
};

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

template <class M>
void ModuleTag::list_module(const void* module, Inventory& inventory) {
  inventory.add<BackendOf<M>>(*static_cast<const M*>(module), "");
}

template <class M>
Inventory inventory_of(const M& module) {
  Inventory inventory;
  inventory.add<BackendOf<M>>(module, "");
  for (const Resident* const resident : inventory.residents) resident->is_known = true;
  return inventory;
}

}  // namespace detail
}  // namespace kiln
