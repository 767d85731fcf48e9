#include <atomic>
#include <bit>
#include <exception>
#include <mutex>
#include <utility>

#include "core/fail.hpp"
#include "core/fork.hpp"
#include "kiln/runtime/engine_backend.hpp"
#include "ops/shape_rules.hpp"
#include "runtime/engine.hpp"

namespace kiln::detail::runtime {
namespace {

/// Waits for its driver before it goes, so that the driver need not know when kernels are evicted.
class OutsideKernel final : public Kernel {
 public:
  OutsideKernel(kiln::Driver& driver, std::unique_ptr<Kernel> inner)
      : driver_(driver), inner_(std::move(inner)) {}
  ~OutsideKernel() override {
    try {
      if (was_launched_) driver_.sync();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the next use of the device reports it.
    }
  }

  void launch(std::int64_t workgroups, std::span<const Binding> buffers,
              std::span<const ir::Word> arguments) const override {
    was_launched_.store(true, std::memory_order_relaxed);
    inner_->launch(workgroups, buffers, arguments);
  }

 private:
  kiln::Driver& driver_;
  std::unique_ptr<Kernel> inner_;
  mutable std::atomic<bool> was_launched_{false};
};

/// A driver that was written against the public interface, as the engine wants it.
class OutsideDriver final : public Driver {
 public:
  explicit OutsideDriver(std::unique_ptr<kiln::Driver> inner) : inner_(std::move(inner)) {}

  DeviceTraits traits() const override {
    DeviceTraits traits = inner_->traits();
    const bool has_subgroups =
        traits.subgroup_size > 0 && std::has_single_bit(static_cast<unsigned>(traits.subgroup_size));
    if (!has_subgroups) {
      fail("{}: expected a power of two as the subgroup size, got {}", traits.name, traits.subgroup_size);
    }
    return traits;
  }

  std::byte* allocate(std::size_t bytes) override { return inner_->allocate(bytes); }
  void release(std::byte* address, std::size_t bytes) noexcept override { inner_->release(address, bytes); }
  void upload(std::span<const std::byte> source, std::byte* target) override {
    inner_->upload(source, target);
  }
  void download(const std::byte* source, std::span<std::byte> target) override {
    inner_->download(source, target);
  }
  void sync() override { inner_->sync(); }
  std::unique_ptr<Kernel> compile(const ir::DeviceProgram& program) override {
    return std::make_unique<OutsideKernel>(*inner_, inner_->compile(program));
  }
  std::unique_ptr<CommandGraph> record(const std::function<void()>& work) override {
    return inner_->record(work);
  }
  void flush() override { inner_->flush(); }
  std::unique_ptr<Completion> mark_completion() override { return inner_->mark_completion(); }
  bool can_read(const std::byte* address, std::size_t bytes) const override {
    return inner_->can_read(address, bytes);
  }
  std::int64_t compilations() const override { return inner_->compilations(); }
  void add_counters(Stats& stats) const override { inner_->add_counters(stats); }
  std::string source_of(const ir::DeviceProgram& program) const override {
    return inner_->source_of(program);
  }

  Arrays run_tuned(Engine& engine, const ops::Call& call, std::span<const ArrayRef> inputs) override {
    // An outside driver has no way to report a bad index.
    if (checks_indices(call.op)) return {};
    const Views sources = views_of(inputs);
    if (!inner_->overrides(call, sources)) return {};
    Arrays results;
    for (const TensorSpec& spec : call.results)
      results.push_back(engine.allocate(spec, row_major(spec.shape.rank())));
    inner_->run_override(call, sources, views_of(results));
    return results;
  }

 private:
  using Views = std::vector<View>;

  static Views views_of(std::span<const ArrayRef> arrays) {
    Views views;
    for (const ArrayRef& array : arrays) views.push_back({array->data(), array->spec(), array->strides()});
    return views;
  }

  std::unique_ptr<kiln::Driver> inner_;
};

}  // namespace

Executor& start_engine(std::atomic<Executor*>& slot,
                       const std::function<std::unique_ptr<kiln::Driver>()>& make_driver) {
  // Recursive, since a driver may start by using another backend.
  static Immortal<RecursiveMutex> mutex;
  const std::scoped_lock lock(*mutex);
  if (slot == nullptr) {
    std::unique_ptr<kiln::Driver> driver = make_driver();
    if (!driver) fail("make_driver: expected a driver, got null");
    slot = new Engine(std::make_unique<OutsideDriver>(std::move(driver)));
  }
  return *slot;
}

}  // namespace kiln::detail::runtime
