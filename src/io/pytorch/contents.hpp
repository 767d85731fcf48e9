#pragma once

#include <map>
#include <string>

#include "io/pytorch/pickle.hpp"
#include "io/pytorch/saved_tensor.hpp"

namespace kiln::detail::pytorch {

/// Refuses a pickle that names anything but the constructors of tensors and containers.
void check_globals(const pickle::Reader& reader);

/// The tensors and numbers within an object, by their dotted names.
std::map<std::string, SavedTensor> list_tensors(const pickle::Object& root);

}  // namespace kiln::detail::pytorch
