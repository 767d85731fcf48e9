// The families that are made from another distribution.
#include "kiln/distributions/families.hpp"

#include <numbers>

#include "ops/formulas.hpp"

namespace kiln::detail::distributions {
namespace {

AnyTensor sum_of_last(AnyTensor x, int axes) {
  return axes == 0 ? x : sum(flatten(std::move(x), -axes, -1), -1);
}

/// The density of `tanh(x)`, from an x of `base`. The slope is written so that it does not underflow.
AnyTensor squashed_log_prob(const Law& base, const AnyTensor& x) {
  const AnyTensor log_slope = (std::numbers::ln2 - x + map(Fn::logsigmoid, x * 2)) * 2;
  return base.log_prob(x) - sum_of_last(log_slope, base.event.rank());
}

class Independent final : public Law {
 public:
  Independent(LawPointer base, int axes)
      : Law("Independent", sub_shape(base->batch, 0, base->batch.rank() - axes),
            concat_shapes(sub_shape(base->batch, base->batch.rank() - axes, base->batch.rank()), base->event),
            false),
        base_(std::move(base)),
        axes_(axes) {}

  AnyTensor sample(const Shape& count) const override { return base_->sample(count); }
  AnyTensor rsample(const Shape& count) const override { return base_->rsample(count); }
  AnyTensor log_prob(const AnyTensor& value) const override {
    return sum_of_last(base_->log_prob(value), axes_);
  }
  AnyTensor entropy() const override { return sum_of_last(base_->entropy(), axes_); }
  AnyTensor mean() const override { return base_->mean(); }
  AnyTensor variance() const override { return base_->variance(); }
  AnyTensor divergence_from(const Law& other) const override {
    const auto& q = static_cast<const Independent&>(other);
    return sum_of_last(kl_divergence(*base_, *q.base_), axes_);
  }

 private:
  LawPointer base_;
  int axes_;
};

class TanhTransformed final : public Law {
 public:
  TanhTransformed(LawPointer base, bool validates)
      : Law("TanhTransformed", base->batch, base->event, validates), base_(std::move(base)) {}

  AnyTensor rsample(const Shape& count) const override { return map(Fn::tanh, base_->rsample(count)); }
  AnyTensor log_prob(const AnyTensor& value) const override {
    const AnyTensor y = checked(as_event(value), abs(value) <= 1, "expected a value from -1 to 1");
    // A sample may have rounded to 1 or -1, where the inverse is infinite.
    const double edge = 1 - epsilon_of(y.dtype()) / 2;
    return squashed_log_prob(*base_, map(Fn::atanh, clamp(y, -edge, edge)));
  }
  AnyTensor divergence_from(const Law& other) const override {
    const auto& q = static_cast<const TanhTransformed&>(other);
    return kl_divergence(*base_, *q.base_);
  }

 private:
  LawPointer base_;
};

}  // namespace

LawPointer independent(LawPointer base, int axes) {
  if (axes < 0 || axes > base->batch.rank())
    fail("Independent: cannot take {} axes from the batch {}", axes, base->batch);
  return std::make_shared<Independent>(std::move(base), axes);
}

LawPointer tanh_transformed(LawPointer base, bool validates) {
  return std::make_shared<TanhTransformed>(std::move(base), validates);
}

Pair squashed_sample(const Law& base, const Shape& count) {
  const AnyTensor x = base.rsample(count);
  return {map(Fn::tanh, x), squashed_log_prob(base, x)};
}

}  // namespace kiln::detail::distributions
