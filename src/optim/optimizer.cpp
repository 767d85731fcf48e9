#include "kiln/optim/optimizer.hpp"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "kiln/autodiff/no_grad.hpp"
#include "optim/checks.hpp"
#include "runtime/stack.hpp"
#include "tensor/cell_state.hpp"

namespace kiln::optim {

using namespace detail;

Optimizer::Optimizer(std::string_view name, const std::vector<AnyCell>& parameters, ops::Op update,
                     int moments, double lr)
    : name_(name), update_(std::move(update)), lr_(lr) {
  require_non_negative(name, "lr", lr);
  if (parameters.empty()) fail("{}: the list of parameters is empty", name);
  std::unordered_set<const void*> seen;
  for (const AnyCell& cell : parameters) {
    if (!seen.insert(cell.identity()).second)
      fail("{}: parameter {} is in the list twice", name, slots_.size());
    const AnyTensor parameter = cell.value();
    Slot slot{cell, rate_for(parameter), {}};
    const TensorSpec moment{parameter.shape(), compute_type(parameter.dtype())};
    for (int i = 0; i < moments; ++i) slot.state.emplace_back(full(parameter.executor(), moment, 0));
    if (moments > 0) slot.state.emplace_back(full(parameter.executor(), {{}, DType::i64}, 0));
    slots_.push_back(std::move(slot));
  }
}

AnyCell Optimizer::rate_for(const AnyTensor& parameter) {
  const DType dtype = compute_type(parameter.dtype());
  for (const AnyCell& cell : rates_) {
    const AnyTensor rate = cell.value();
    if (&rate.executor() == &parameter.executor() && rate.dtype() == dtype) return cell;
  }
  return rates_.emplace_back(full(parameter.executor(), {{}, dtype}, lr_));
}

void Optimizer::set_lr(double lr) {
  require_non_negative(name_, "lr", lr);
  for (const AnyCell& cell : rates_) {
    const AnyTensor rate = cell.value();
    cell.set(full(rate.executor(), rate.spec(), lr));
  }
  lr_ = lr;
}

void Optimizer::step(const Gradients& gradients) {
  // Backward runs first. If it failed, the parameters keep their values, and the next read reports why.
  std::vector<AnyTensor> found;
  found.reserve(slots_.size());
  for (const Slot& slot : slots_) {
    const AnyTensor& gradient = found.emplace_back(GradientsAccess::find(gradients, slot.parameter.value()));
    if (gradient.defined() && runtime::is_known_to_have_failed(gradient)) return;
  }

  const auto is_orphan = [](const Slot& slot) { return slot.parameter.is_last_reference(); };
  if (std::ranges::none_of(found, &AnyTensor::defined) && std::ranges::all_of(slots_, is_orphan)) {
    fail("{}: no module holds its parameters any more; one that is replaced by a move needs a new optimizer",
         name_);
  }
  secure_memory(found);

  const NoGrad no_grad;
  std::vector<Executor*> devices;
  for (std::size_t index = 0; index < slots_.size(); ++index) {
    if (!found[index].defined()) continue;
    Executor* const device = &found[index].executor();
    if (std::ranges::count(devices, device) == 0) devices.push_back(device);
    update(slots_[index], std::move(found[index]));
  }
  for (Executor* device : devices) flush(*device);
}

// A queued update that runs out of memory would take the parameter with it. Only a value of which there is a
// snapshot cannot be updated in place, so this takes the memory for those, and leaves it in the pool.
void Optimizer::secure_memory(const std::vector<AnyTensor>& gradients) const {
  std::vector<Ref<runtime::Buffer>> secured;
  const auto secure = [&](const AnyCell& cell) {
    const LockedCell locked(cell);
    if (Ref<runtime::Buffer> buffer = runtime::memory_for_update(locked.value()))
      secured.push_back(std::move(buffer));
  };
  for (std::size_t index = 0; index < slots_.size(); ++index) {
    if (!gradients[index].defined()) continue;
    secure(slots_[index].parameter);
    std::ranges::for_each(slots_[index].state, secure);
  }
}

void Optimizer::update(const Slot& slot, AnyTensor gradient) const {
  AnyTensor parameter = slot.parameter.value();
  Executor& executor = parameter.executor();
  auto inputs = SmallVector<AnyTensor, 8>::of(std::move(parameter), std::move(gradient), slot.rate.value());
  for (const AnyCell& cell : slot.state) inputs.push_back(cell.value());
  const AnyTensors results = run(executor, update_, inputs);
  slot.parameter.set(results[0]);
  for (std::size_t i = 0; i < slot.state.size(); ++i) slot.state[i].set(results[i + 1]);
}

}  // namespace kiln::optim
