#pragma once

#include <memory>
#include <string_view>
#include <utility>

#include "kiln/tensor/creation.hpp"

namespace kiln {
namespace detail::distributions {

/// A distribution of any backend. What a family lacks is an `Error`.
class Law {
 public:
  Law(const Law&) = delete;
  Law& operator=(const Law&) = delete;
  virtual ~Law() = default;

  virtual AnyTensor sample(const Shape& count) const;
  virtual AnyTensor rsample(const Shape& count) const;
  virtual AnyTensor log_prob(const AnyTensor& value) const = 0;
  virtual AnyTensor entropy() const;
  virtual AnyTensor mean() const;
  virtual AnyTensor variance() const;
  virtual AnyTensor stddev() const;
  /// The divergence from a law of the same family and event shape.
  virtual AnyTensor divergence_from(const Law& other) const = 0;

  /// A string literal.
  std::string_view name;
  Shape batch;
  Shape event;

 protected:
  Law(std::string_view family, const Shape& batch_shape, const Shape& event_shape, bool validates)
      : name(family), batch(batch_shape), event(event_shape), validates_(validates) {}

  /// The shape of `count` samples.
  Shape shape_of(const Shape& count) const;
  /// `value` as real numbers, after a check that it ends in the event's shape.
  AnyTensor as_event(const AnyTensor& value) const;
  /// `x`, whose computation fails unless all of `condition` holds.
  AnyTensor checked(const AnyTensor& x, const AnyTensor& condition, std::string_view complaint) const;

 private:
  bool validates_;
};

using LawPointer = std::shared_ptr<const Law>;

AnyTensor kl_divergence(const Law& p, const Law& q);

}  // namespace detail::distributions

namespace distributions {

/// What all families share. It holds any of them by value, so a function may take or return it.
///
/// A sample has the shape `[count..., batch..., event...]`. Parameters broadcast, and half types become f32.
/// A parameter or a value outside its range is reported like an index out of range, unless the constructor's
/// last argument, `validate_args`, is false.
template <class B = Default>
class Distribution {
 public:
  explicit Distribution(detail::distributions::LawPointer law) : law_(std::move(law)) {}

  const Shape& batch_shape() const { return law_->batch; }
  const Shape& event_shape() const { return law_->event; }

  /// Draws without a gradient.
  Tensor<B> sample(const Shape& count = {}) const { return detail::typed<B>(law_->sample(count)).detach(); }
  /// Draws with a gradient to the parameters. An `Error` for a discrete family.
  Tensor<B> rsample(const Shape& count = {}) const { return detail::typed<B>(law_->rsample(count)); }
  Tensor<B> log_prob(const Tensor<B>& value) const {
    return detail::typed<B>(law_->log_prob(detail::erase(value)));
  }
  Tensor<B> entropy() const { return detail::typed<B>(law_->entropy()); }
  Tensor<B> mean() const { return detail::typed<B>(law_->mean()); }
  Tensor<B> variance() const { return detail::typed<B>(law_->variance()); }
  Tensor<B> stddev() const { return detail::typed<B>(law_->stddev()); }

  const detail::distributions::LawPointer& law() const { return law_; }

 private:
  detail::distributions::LawPointer law_;
};

/// `KL(p || q)` of two distributions of one family, whose batches broadcast.
template <class B>
Tensor<B> kl_divergence(const Distribution<B>& p, const Distribution<B>& q) {
  return detail::typed<B>(detail::distributions::kl_divergence(*p.law(), *q.law()));
}

}  // namespace distributions
}  // namespace kiln
