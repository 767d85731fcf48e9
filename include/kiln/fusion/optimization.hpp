#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "kiln/fusion/group.hpp"
#include "kiln/tensor/tensor.hpp"

namespace kiln::detail::fusion {
class GroupRun;
}

namespace kiln::fusion {

/// One run of a group. `B` is the backend below the fusion, whose registry the optimization is in.
class Context {
 public:
  const Group& group() const;

  /// A node's op with this run's numbers.
  const ops::Call& call(std::size_t node) const;

  /// An input of the group, or a result that has been set or run.
  template <Backend B>
  Tensor<B> get(std::size_t value) const {
    return detail::typed<B>(get(value, dynamic_cast<detail::ExecutorFor<B>*>(&executor()) != nullptr));
  }

  /// Gives a result its tensor, which must have the result's shape and dtype.
  template <Backend B>
  void set(std::size_t value, Tensor<B> tensor) {
    set_erased(value, detail::erase(std::move(tensor)));
  }

  /// Runs one of the original ops unfused. Its inputs must already have values.
  void run_unfused(std::size_t node);

 private:
  friend class detail::fusion::GroupRun;

  explicit Context(detail::fusion::GroupRun& run) : run_(run) {}

  detail::Executor& executor() const;
  detail::AnyTensor get(std::size_t value, bool is_right_backend) const;
  void set_erased(std::size_t value, detail::AnyTensor tensor);

  detail::fusion::GroupRun& run_;
};

/// A fused implementation of one group. Several threads may run it at once.
class Optimization {
 public:
  virtual ~Optimization() = default;

  /// Gives every output of the group its value. If it throws an `Error` other than `OutOfMemory`, the group
  /// runs unfused, now and from then on.
  virtual void run(Context& context) const = 0;

  /// What the provider needs to make this optimization again.
  virtual std::vector<std::byte> save() const = 0;

  /// Lines for the log that say how it runs `group`.
  virtual std::string describe(const Group& /*group*/) const { return {}; }
};

/// Builds one group. The planner seeds it with the next op that must run, then offers further ops, each
/// together with the queued ops that it depends on.
class Fuser {
 public:
  virtual ~Fuser() = default;

  /// Whether an op of this kind can be in a group at all. The others are never offered.
  virtual bool handles(const ops::Op& op) const = 0;

  /// Whether to keep the nodes that have just been appended. If not, the planner takes them out again.
  virtual bool accept(const Group& group) = 0;

  /// The benefit of fusing the final group; zero or less declines it. Built-in fusers count launches saved.
  virtual int score(const Group& group) const = 0;

  /// Called only on the fuser with the best score.
  virtual std::unique_ptr<Optimization> finish(const Group& group) = 0;
};

/// A kind of optimization, as an entry of a registry.
class Provider {
 public:
  virtual ~Provider() = default;

  /// The provider's key in a registry and in saved states, so it must not change.
  virtual std::string name() const = 0;

  /// The version of the bytes that its optimizations save.
  virtual std::uint32_t version() const { return 1; }

  virtual std::unique_ptr<Fuser> make_fuser() const = 0;

  /// The optimization that saved `bytes` under this or an earlier version.
  virtual std::unique_ptr<Optimization> restore(std::uint32_t version,
                                                std::span<const std::byte> bytes) const = 0;
};

}  // namespace kiln::fusion
