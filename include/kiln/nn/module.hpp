#pragma once

#include <map>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "kiln/nn/inventory.hpp"
#include "kiln/tensor/quantize.hpp"
#include "kiln/tensor/saved_state.hpp"

// Functions on modules. Each also accepts a part of a module: a child, a vector of children or a parameter.
namespace kiln {

/// Tensors under dotted names, such as "layers.0.weight".
template <class B = Default>
using StateDict = std::map<std::string, Tensor<B>>;

namespace nn {

struct LoadStateDictOptions {
  /// Whether a missing or an unexpected key is an `Error`.
  bool strict = true;
};

/// The module's keys that a state dict lacks, and the state dict's keys that the module lacks.
struct LoadReport {
  std::vector<std::string> missing_keys;
  std::vector<std::string> unexpected_keys;
};

}  // namespace nn

namespace detail {

/// Rejects const modules, which `M&` alone would accept although their cells can still be set.
template <class M>
concept Mutable = !std::is_const_v<M>;

template <class B>
NamedTensors erase_all(const StateDict<B>& tensors) {
  NamedTensors erased;
  for (const auto& [name, tensor] : tensors) erased.emplace_hint(erased.end(), name, erase(tensor));
  return erased;
}

template <class B>
StateDict<B> typed_all(const NamedTensors& erased) {
  StateDict<B> tensors;
  for (const auto& [name, tensor] : erased) tensors.emplace_hint(tensors.end(), name, typed<B>(tensor));
  return tensors;
}

/// The fields, with a tied cell listed only once, under its first name.
std::vector<Inventory::Field> distinct_fields(const Inventory& inventory);
std::vector<AnyCell> parameters(const Inventory& inventory);
/// Notes where each parameter is, so that an optimizer can tell when the module has changed.
void note_listing(const Inventory& inventory);
NamedTensors state_dict(const Inventory& inventory);
Commit prepare_load(const Inventory& inventory, const NamedTensors& values, bool strict,
                    nn::LoadReport& report);
void set_training(const Inventory& inventory, bool is_training);
void set_trainable(const Inventory& inventory, bool is_trainable);
void move_to(const Inventory& inventory, Executor& target);
void cast_to(const Inventory& inventory, DType dtype);
void quantize_weights(const Inventory& inventory, const std::optional<QuantizeOptions>& groups);
/// Ties the fields of `copy`, which must not be const, and stops their gradients from reaching `original`.
void finish_clone(const Inventory& original, const Inventory& copy);
std::string summary(const Inventory& inventory);

}  // namespace detail

namespace nn {

/// The cell of each parameter, frozen or not, once even if it is tied, in the order of declaration.
template <class M>
std::vector<Cell<detail::BackendOf<M>>> parameters(const M& module) {
  std::vector<Cell<detail::BackendOf<M>>> cells;
  const detail::Inventory inventory = detail::inventory_of(module);
  detail::note_listing(inventory);
  for (const detail::AnyCell& cell : detail::parameters(inventory))
    cells.push_back(detail::CellAccess::typed<detail::BackendOf<M>>(cell));
  return cells;
}

/// The cells of `parameters` by name. A tied parameter appears under its first name only.
template <class M>
std::map<std::string, Cell<detail::BackendOf<M>>> named_parameters(const M& module) {
  std::map<std::string, Cell<detail::BackendOf<M>>> cells;
  const detail::Inventory inventory = detail::inventory_of(module);
  detail::note_listing(inventory);
  for (const auto& [path, cell, is_parameter] : detail::distinct_fields(inventory)) {
    if (is_parameter) cells.emplace(path, detail::CellAccess::typed<detail::BackendOf<M>>(*cell));
  }
  return cells;
}

/// The detached value of each parameter and buffer, under PyTorch's name. A tied field has several names.
template <class M>
StateDict<detail::BackendOf<M>> state_dict(const M& module) {
  return detail::typed_all<detail::BackendOf<M>>(detail::state_dict(detail::inventory_of(module)));
}

/// Sets each parameter and buffer to the value under its name, keeping its dtype and device. Shapes must
/// match. A tied field needs only one of its names; several must agree. An `Error` changes nothing.
template <detail::Mutable M, class B>
LoadReport load_state_dict(M& module, const StateDict<B>& values, const LoadStateDictOptions& options = {}) {
  LoadReport report;
  detail::prepare_load(detail::inventory_of(module), detail::erase_all(values), options.strict, report)();
  return report;
}

/// A copy that never passes a gradient on to the original. It keeps all ties, even across a vector.
template <class M>
M clone(const M& module) {
  M copy = module;
  detail::finish_clone(detail::inventory_of(module), detail::inventory_of(copy));
  return copy;
}

/// Sets every `Mode`.
template <detail::Mutable M>
void train(M& module, bool mode = true) {
  detail::set_training(detail::inventory_of(module), mode);
}
/// `train(module, false)`. It does not turn gradients off; `NoGrad` does.
template <detail::Mutable M>
void eval(M& module) {
  train(module, false);
}

/// Stops the parameters from getting gradients, so optimizers skip them. Buffers still change in training.
template <detail::Mutable M>
void freeze(M& module) {
  if constexpr (Differentiable<detail::BackendOf<M>>)
    detail::set_trainable(detail::inventory_of(module), false);
}
/// Makes the parameters trainable. Quantized parameters are dequantized, since integers cannot be trained.
template <detail::Mutable M>
void unfreeze(M& module) {
  if constexpr (Differentiable<detail::BackendOf<M>>)
    detail::set_trainable(detail::inventory_of(module), true);
}

/// Moves the parameters and buffers. Their cells stay, so ties and optimizers go on working.
template <detail::Mutable M>
void to(M& module, const typename detail::BackendOf<M>::Device& device) {
  detail::move_to(detail::inventory_of(module), detail::executor<detail::BackendOf<M>>(device));
}
/// Casts the floating-point parameters and buffers.
template <detail::Mutable M>
void to(M& module, DType dtype) {
  detail::cast_to(detail::inventory_of(module), dtype);
}

/// Quantizes, and so freezes, each parameter of two or more axes, with a scale for each position of axis 0.
template <detail::Mutable M>
void quantize(M& module) {
  detail::quantize_weights(detail::inventory_of(module), std::nullopt);
}
/// The same with a scale for each group. A parameter that is quantized already stays as it is.
template <detail::Mutable M>
void quantize(M& module, const QuantizeOptions& options) {
  detail::quantize_weights(detail::inventory_of(module), options);
}

/// A table of the modules with their tensors' shapes and their numbers of parameters, and the totals.
template <class M>
std::string summary(const M& module) {
  return detail::summary(detail::inventory_of(module));
}

}  // namespace nn
}  // namespace kiln
