#pragma once

#include <functional>
#include <limits>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "kiln/core/error.hpp"
#include "kiln/tensor/tensor.hpp"

namespace kiln {
namespace optim {

/// One parameter's step, as a rule's `update` gets it. The rule assigns to `parameter` and to the `moments`.
/// For a half-precision parameter, all floating-point tensors here are f32.
template <class T>
struct BasicUpdate {
  T parameter;
  T gradient;
  /// The group's learning rate, of rank 0.
  T lr;
  /// This step's number from 1, an i64 of rank 0. Undefined if the rule has no moments.
  T step;
  /// The moments, in the order of the calls to `Description::moment`.
  struct Moments : detail::SmallVector<T, 4> {
    T& operator[](std::size_t index) {
      if (index >= this->size()) throw Error("the rule uses a moment that its describe does not list");
      return this->data()[index];
    }
  } moments;
};

template <class B = Default>
using Update = BasicUpdate<Tensor<B>>;

/// What a rule's `describe` declares: its name, its options and the state of each parameter.
class Description {
 public:
  struct Moment {
    std::string name;
    double initial;
  };
  using Numbers = std::vector<std::pair<std::string, double>>;

  /// Lists an option, which is a number, a bool or an enum. A checkpoint saves and restores it by its name.
  template <class T>
  void option(const std::string& key, T& field) {
    using Number =
        typename std::conditional_t<std::is_enum_v<T>, std::underlying_type<T>, std::type_identity<T>>::type;
    using Limits = std::numeric_limits<Number>;
    field = static_cast<T>(static_cast<Number>(exchange(key, static_cast<double>(field), Limits::is_integer,
                                                        static_cast<double>(Limits::lowest()),
                                                        static_cast<double>(Limits::max()))));
  }
  /// Gives each parameter a tensor of its shape, which starts at `initial`.
  void moment(std::string key, double initial = 0) { moments_.push_back({std::move(key), initial}); }

  const Numbers& options() const { return options_; }
  const std::vector<Moment>& moments() const { return moments_; }

  std::string name;
  bool takes_only_matrices = false;

 private:
  friend class Optimizer;

  double exchange(const std::string& key, double value, bool is_integer, double least, double most);

  /// Returns an option's saved value. It is set only while a checkpoint is being loaded.
  std::function<double(const std::string&)> stored_;
  Numbers options_;
  std::vector<Moment> moments_;
};

}  // namespace optim

namespace detail {

using AnyUpdate = optim::BasicUpdate<AnyTensor>;

/// A rule with its type erased.
class AnyRule {
 public:
  virtual ~AnyRule() = default;
  virtual std::shared_ptr<AnyRule> clone() const = 0;
  virtual void describe(optim::Description& description) = 0;
  virtual void update(AnyUpdate& update) const = 0;
  /// Whether `update` takes type-erased tensors, as the built-in rules do so that they are compiled once.
  virtual bool is_erased() const = 0;
};

template <class Rule, class B>
class RuleFor final : public AnyRule {
 public:
  static constexpr bool is_typed =
      requires(const Rule& given, optim::Update<B>& typed) { given.update(typed); };
  static_assert(
      is_typed || requires(const Rule& given, AnyUpdate& erased) { given.update(erased); },
      "an optimizer's rule needs: void update(optim::Update<B>&) const");
  // A captured step would bake an `lr` member in, and then ignore the schedule.
  static_assert(
      !is_typed || !requires(Rule& given) { given.lr; },
      "a rule has no member lr: it reads the rate from Update::lr");

  explicit RuleFor(Rule given) : rule(std::move(given)) {}

  std::shared_ptr<AnyRule> clone() const override { return std::make_shared<RuleFor>(rule); }
  void describe(optim::Description& description) override { rule.describe(description); }
  bool is_erased() const override { return !is_typed; }

  void update(AnyUpdate& erased) const override {
    if constexpr (is_typed) {
      const auto wrap = [](AnyTensor& x) { return TensorAccess::wrap<B>(std::move(x)); };
      optim::Update<B> typed{
          wrap(erased.parameter), wrap(erased.gradient), wrap(erased.lr), wrap(erased.step), {}};
      for (AnyTensor& moment : erased.moments) typed.moments.push_back(wrap(moment));
      rule.update(typed);
      erased.parameter = erase(typed.parameter);
      erased.moments.clear();
      for (const Tensor<B>& moment : typed.moments) erased.moments.push_back(erase(moment));
    } else {
      rule.update(erased);
    }
  }

  Rule rule;
};

}  // namespace detail
}  // namespace kiln
