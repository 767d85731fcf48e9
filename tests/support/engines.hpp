#pragma once

#include "runtime/stack.hpp"

namespace kiln::test {

/// What runs the ops of a device. This starts it.
template <class B>
detail::runtime::Engine& engine_of(const typename B::Device& device) {
  return detail::runtime::engine_below("engine_of", detail::executor<B>(device));
}

}  // namespace kiln::test
