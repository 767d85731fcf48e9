#pragma once

#include "cpu/tuned_call.hpp"

// Products whose second factor is so small that packing it would cost more than it saves: batches of tiny
// matrices, points by a rotation, and outer products.
namespace kiln::detail::cpu {

/// Whether `multiply_directly` can run the call's `ops::Matmul`, and is likely the fastest way.
bool suits_direct_product(const TunedCall& call);

void multiply_directly(const TunedCall& call, const runtime::Array& result);

}  // namespace kiln::detail::cpu
