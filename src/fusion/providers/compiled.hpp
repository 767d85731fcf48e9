#pragma once

#include <cstring>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "core/fail.hpp"
#include "core/fork.hpp"
#include "fusion/plan_cache.hpp"
#include "fusion/run/group_run.hpp"

namespace kiln::detail::fusion {

/// An optimization that is a `Program` compiled from its group. Its state is the group's structure: the
/// program follows from that, so the state need not change when the compiler does.
template <class Program>
class CompiledOptimization final : public Optimization {
 public:
  explicit CompiledOptimization(Structure structure) : structure_(std::move(structure)) {}

  void run(Context& context) const override {
    GroupRun& run = GroupRun::of(context);
    if (run.structure() != structure_)
      fail("fusion: the optimization was made for another group than [{}]", names_of(run.group()));
    const Program* program = nullptr;
    {
      const std::scoped_lock lock(mutex_);
      program = program_ ? &*program_ : &program_.emplace(run.planned_group());
    }
    program->run(run);
  }

  std::vector<std::byte> save() const override {
    const std::span<const std::byte> bytes = std::as_bytes(std::span(structure_));
    return {bytes.begin(), bytes.end()};
  }

  std::string describe(const Group& group) const override { return Program(group).describe(); }

 private:
  Structure structure_;
  mutable Mutex mutex_;
  mutable std::optional<Program> program_;
};

/// A provider of `CompiledOptimization`s. `Rule` has the `name`, the `Program`, and a fuser's `handles`,
/// `accept` and `score` as static members.
template <class Rule>
class CompiledProvider final : public BuiltinProvider {
 public:
  explicit CompiledProvider(Traits given = {}) : BuiltinProvider(given) {}

  std::string name() const override { return Rule::name; }

  std::unique_ptr<Fuser> make_fuser() const override { return std::make_unique<RuleFuser>(); }

  std::unique_ptr<Optimization> restore(std::uint32_t /*version*/,
                                        std::span<const std::byte> bytes) const override {
    if (bytes.empty() || bytes.size() % sizeof(std::uint64_t) != 0) {
      throw kiln::fusion::RegistryError(
          fmt::format("fusion: {} bytes are not a state of \"{}\"", bytes.size(), name()));
    }
    Structure structure(bytes.size() / sizeof(std::uint64_t));
    std::memcpy(structure.data(), bytes.data(), bytes.size());
    return std::make_unique<Made>(std::move(structure));
  }

 private:
  using Made = CompiledOptimization<typename Rule::Program>;

  class RuleFuser final : public Fuser {
   public:
    bool handles(const ops::Op& op) const override { return Rule::handles(op); }
    bool accept(const Group& group) override { return Rule::accept(group); }
    int score(const Group& group) const override { return Rule::score(group); }
    std::unique_ptr<Optimization> finish(const Group& group) override {
      return std::make_unique<Made>(encode(group));
    }
  };
};

}  // namespace kiln::detail::fusion
