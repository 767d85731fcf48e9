#pragma once

#include "kiln/ops/any_tensor.hpp"

// The compiled bodies of the functions of complex tensors that other layers build on.
namespace kiln::detail {

AnyTensor view_as_real(const AnyTensor& z);
AnyTensor view_as_complex(const AnyTensor& x);
AnyTensor conj(const AnyTensor& x);

}  // namespace kiln::detail
