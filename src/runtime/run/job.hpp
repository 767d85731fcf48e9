#pragma once

#include <functional>
#include <span>
#include <vector>

#include "runtime/engine.hpp"

namespace kiln::detail::runtime {

/// The only implementation of `Driver::Job`. Built-in drivers use its arrays, which keep their memory alive.
class EngineJob final : public Driver::Job {
 public:
  /// Offers a call to the driver and the tuner. Returns no results if the general kernel must run it.
  static Arrays offer(Engine& engine, const ops::Call& call, std::span<const ArrayRef> inputs);

  static EngineJob& of(Driver::Job& job) { return static_cast<EngineJob&>(job); }

  Engine& engine() const { return engine_; }
  std::span<const ArrayRef> arrays() const { return inputs_; }
  /// Sets the results. An empty list declines the job.
  bool finish(Arrays results) {
    results_ = std::move(results);
    return !results_.empty();
  }

  /// `tune` for a composite op, whose definition's variants compete with the device's candidates. Each
  /// candidate counts its own launches.
  bool tune_composite(const std::function<Candidates(const Operands&)>& list);

  const ops::Call& call() const override { return call_; }
  std::vector<Driver::View> inputs() const override;
  Driver::View densify(std::size_t input, const Axes& order, DType dtype) override;
  std::byte* scratch(std::size_t bytes) override;
  Driver::View add_result(const Axes& order) override;
  bool tune(const Axes& order, const std::function<std::vector<Driver::Candidate>()>& list) override;

 private:
  EngineJob(Engine& engine, const ops::Call& call, std::span<const ArrayRef> inputs)
      : engine_(engine), call_(call), given_(inputs), inputs_(inputs) {}

  Engine& engine_;
  const ops::Call& call_;
  std::span<const ArrayRef> given_;
  std::span<const ArrayRef> inputs_;
  /// A copy of the inputs, made when `densify` first replaces one.
  std::vector<ArrayRef> replaced_;
  std::vector<Ref<Allocation>> scratches_;
  Arrays results_;
  bool is_tuning_ = false;
  bool has_tuned_composite_ = false;
};

}  // namespace kiln::detail::runtime
