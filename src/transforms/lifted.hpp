#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "core/scoped_value.hpp"
#include "kiln/transforms/transforms.hpp"
#include "ops/encoded.hpp"

namespace kiln::detail::transforms {

/// One run of a transform. The tensors that it makes share it, and may outlive it.
struct Run {
  Run();

  Encoded::Level level;
  bool is_open = true;
};

/// Keeps a run open, while its function is being called.
class RunScope {
 public:
  explicit RunScope(Run& run, bool differentiates);
  RunScope(const RunScope&) = delete;
  RunScope& operator=(const RunScope&) = delete;
  ~RunScope() { run_.is_open = false; }

 private:
  Run& run_;
  ScopedValue<int> depth_;
  ScopedValue<bool> enabled_;
};

/// A tensor inside a transform. It decorates its first part as a backend decorates another: it has a rule for
/// each descriptor, in ops on tensors of lower levels. So transforms nest, and `Autodiff` records beneath
/// them.
class Lifted : public Encoded {
 public:
  AnyTensors run(const ops::Op& op, std::span<const AnyTensor> inputs) const final;
  AnyTensor decode() const override { return parts()[0]; }

  /// Null unless x belongs to the run at `level`, whose tensors are all a `T`.
  template <class T>
  static const T* in(const AnyTensor& x, Level level) {
    return x.is_encoded() && of(x).level() == level ? static_cast<const T*>(&of(x)) : nullptr;
  }
  /// The first part of x if it belongs to that run, and else x.
  static const AnyTensor& lowered(const AnyTensor& x, Level level);
  static AnyTensors lowered(std::span<const AnyTensor> tensors, Level level);

 protected:
  Lifted(const TensorSpec& spec, AnyTensors parts, std::shared_ptr<Run> run)
      : Encoded(spec, std::move(parts), run->level), run_(std::move(run)) {}

  const std::shared_ptr<Run>& own_run() const { return run_; }
  /// False after the transform has returned, and under a `NoGrad` inside it.
  bool carries_derivative() const;

  /// The op is no product with an addend. It is a composite op only if `takes_whole` says so.
  virtual AnyTensors apply(const ops::Op& op, std::span<const AnyTensor> inputs) const = 0;
  virtual bool takes_whole(const ops::Composite& op, std::span<const AnyTensor> inputs) const;

 private:
  std::shared_ptr<Run> run_;
};

/// Runs an op on the device of its first input.
inline AnyTensors run_all(const ops::Op& op, AnyTensors inputs) {
  return run(inputs[0].executor(), op, inputs);
}

/// Runs `function` in reverse mode on real tensors. Its pullback returns a gradient for each input that
/// `is_chosen`, and takes undefined gradients for zeros. `name` is for errors.
Linearized linearize(std::string_view name, const Function& function, const AnyTensors& inputs,
                     const std::vector<bool>& is_chosen);

/// The gradients that a user's rule returned, checked against its inputs and in their dtypes.
AnyTensors conforming(AnyTensors gradients, std::span<const TensorSpec> inputs);

/// Runs `function` in forward mode on real tensors. An undefined tangent stands for zeros.
Derived push_forward(const Function& function, const AnyTensors& primals, const AnyTensors& tangents);

/// Maps `function` over the first axes of the inputs that `is_mapped`, whose size is `count`.
AnyTensors map_over_batch(const Function& function, const AnyTensors& inputs,
                          const std::vector<bool>& is_mapped, std::int64_t count, Randomness randomness);

/// The gradients of an op's wanted inputs, from the rules of `Autodiff`. Those of the other inputs, and those
/// that are zero by the op's nature, are undefined.
class OpPullback {
 public:
  /// Keeps only the tensors that the rules read.
  OpPullback(const ops::Op& op, std::span<const AnyTensor> inputs, std::span<const AnyTensor> results,
             SmallVector<bool, 8> is_wanted);

  AnyTensors operator()(const AnyTensors& gradients) const;

 private:
  ops::Op op_;
  SmallVector<TensorSpec, 2> specs_;
  AnyTensors inputs_;
  AnyTensors results_;
  SmallVector<bool, 8> is_wanted_;
};

}  // namespace kiln::detail::transforms
