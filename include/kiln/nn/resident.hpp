#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "kiln/tensor/cell.hpp"
#include "kiln/tensor/setting.hpp"

// C++ cannot list an object's members. So each part of a module enters its own address in a registry, which
// is how Kiln finds the parts that `KILN_MODULE` or a lambda hides.
namespace kiln::detail {

class ModuleTag;
class Provenance;
struct Inventory;

/// The registry entry of a parameter, a buffer, a mode or a module. It is a member of that object.
class Resident {
 public:
  Resident(const AnyCell& field, bool is_learned);
  explicit Resident(const Setting& of_mode);
  explicit Resident(const ModuleTag& of_module);
  Resident(const Resident&) = delete;
  Resident& operator=(const Resident&) = delete;
  ~Resident();

  void note_copy_of(const Resident& original);
  /// Call this after the cell has been moved out of the field of `original`.
  void note_move_from(Resident& original);
  /// Call this after the field has been given another cell.
  void rebind();

  // Exactly one of these three pointers is set.
  const AnyCell* const cell = nullptr;
  const Setting* const mode = nullptr;
  const ModuleTag* const module = nullptr;

  const bool is_parameter = false;
  /// Whether the part is a copy or was passed to an `nn` function, so that it does not count as forgotten.
  mutable std::atomic<bool> is_known{false};

 private:
  std::shared_ptr<Provenance> provenance_;
};

/// The member that `KILN_MODULE` adds. It follows the listed fields, so they are copied before it is.
class ModuleTag {
 public:
  template <class M>
  explicit ModuleTag(const M* module)
      : list_(&list_module<M>), offset_(address_of(this) - address_of(module)), bytes_(sizeof(M)) {}
  /// Ties the copy's fields as the original's are.
  ModuleTag(const ModuleTag& other);
  ModuleTag(ModuleTag&& other) noexcept;
  ModuleTag& operator=(const ModuleTag& /*other*/) noexcept { return *this; }  // NOLINT(*-self-assignment)
  ModuleTag& operator=(ModuleTag&& other) noexcept;
  ~ModuleTag() = default;

  const std::byte* module() const { return address_of(this) - offset_; }
  std::size_t bytes() const { return bytes_; }
  Inventory inventory() const;

  /// Set by `nn::parameters`, so that an optimizer can find the module again after a move.
  mutable std::atomic<std::uint64_t> id{0};

 private:
  template <class M>
  static void list_module(const void* module, Inventory& inventory);

  static const std::byte* address_of(const void* object) { return static_cast<const std::byte*>(object); }

  void (*list_)(const void* module, Inventory& inventory);
  std::ptrdiff_t offset_;
  std::size_t bytes_;
  Resident resident_{*this};
};

/// The value for a copy of the cell's field. A value that `nn::SkipInit` deferred stays a placeholder.
AnyTensor value_to_copy(const AnyCell& cell);

/// The shape and dtype of the cell's value, without triggering a deferred initialization.
TensorSpec spec_of(const AnyCell& cell);

}  // namespace kiln::detail
