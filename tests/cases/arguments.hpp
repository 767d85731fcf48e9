#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "cases/case_file.hpp"
#include "kiln/kiln.hpp"

namespace kiln::cases {

using Tensors = std::vector<Tensor<>>;
using NamedTensors = std::map<std::string, Tensors, std::less<>>;

/// How the tensors of a case lie in memory.
enum class Storage : std::uint8_t {
  contiguous,
  /// The first axis runs fastest, after an offset, and with a foreign value between any two elements.
  strided,
};

/// A tensor on the default device.
Tensor<> to_tensor(const Elements& elements, Storage storage);

/// The arguments of one call, by name. Asking for one that is absent or of another type is an `Error`.
///
/// `T` is `bool`, `std::int64_t`, `double`, `Scalar`, `std::string`, `Tensor<>`, `Tensors`, `Shape` or
/// a vector of either number (each from a list or from one number), or `std::vector<Shape>`.
class Arguments {
 public:
  /// The tensors for which the case has a gradient are leaves.
  Arguments(const Case& call, Storage storage);
  /// For tensors that exist already. `values` has the other arguments.
  Arguments(Values values, NamedTensors tensors);

  bool has(std::string_view name) const { return values_.contains(name); }

  /// Whether the argument is there and can be had as a `T`.
  template <class T>
  bool is(std::string_view name) const {
    T value{};
    return has(name) && read(name, value);
  }

  template <class T>
  T get(std::string_view name) {
    T value{};
    if (!has(name) || !read(name, value)) refuse(name);
    used_.emplace(name);
    return value;
  }
  template <class T>
  T get(std::string_view name, T otherwise) {
    return has(name) ? get<T>(name) : std::move(otherwise);
  }
  template <class T>
  std::optional<T> optional(std::string_view name) {
    return has(name) ? std::optional(get<T>(name)) : std::nullopt;
  }

  Tensor<> tensor(std::string_view name) { return get<Tensor<>>(name); }
  /// Undefined if absent.
  Tensor<> optional_tensor(std::string_view name) { return get(name, Tensor<>()); }
  Tensor<> input() { return tensor("input"); }
  std::int64_t integer(std::string_view name) { return get<std::int64_t>(name); }
  std::int64_t integer(std::string_view name, std::int64_t otherwise) { return get(name, otherwise); }
  double real(std::string_view name, double otherwise) { return get(name, otherwise); }
  bool flag(std::string_view name, bool otherwise = false) { return get(name, otherwise); }
  Shape sizes(std::string_view name) { return get<Shape>(name); }
  Shape sizes(std::string_view name, const Shape& otherwise) { return get(name, otherwise); }

  /// What the argument's text stands for; the first of the `choices` if it is absent.
  template <class T>
  T choice(std::string_view name, std::initializer_list<std::pair<std::string_view, T>> choices) {
    const std::string text = get(name, std::string(choices.begin()->first));
    for (const auto& [key, value] : choices) {
      if (key == text) return value;
    }
    refuse(name);
  }

  /// `call` of an argument that may be a tensor or a number.
  template <class Call>
  Tensor<> with_operand(std::string_view name, const Call& call) {
    return is<Scalar>(name) ? call(get<Scalar>(name)) : call(tensor(name));
  }

  /// Refuses a call that left an argument unread, since it was then not the call that the case describes.
  void require_all_used() const;

 private:
  [[noreturn]] void refuse(std::string_view name) const;

  template <class T>
  const T* held(std::string_view name) const {
    return std::get_if<T>(&values_.find(name)->second.held);
  }

  bool read(std::string_view name, bool& value) const;
  bool read(std::string_view name, std::int64_t& value) const;
  bool read(std::string_view name, double& value) const;
  bool read(std::string_view name, Scalar& value) const;
  bool read(std::string_view name, std::string& value) const;
  bool read(std::string_view name, Tensor<>& value) const;
  bool read(std::string_view name, Tensors& value) const;
  bool read(std::string_view name, Shape& value) const;
  bool read(std::string_view name, std::vector<std::int64_t>& value) const;
  bool read(std::string_view name, std::vector<double>& value) const;
  bool read(std::string_view name, std::vector<Shape>& value) const;

  Values values_;
  NamedTensors tensors_;
  std::set<std::string, std::less<>> used_;
};

}  // namespace kiln::cases
