#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "distributed/group.hpp"

namespace kiln::detail::distributed {

/// Reduces the gradients of a group's leaves in buckets, each of which starts as soon as it is full. `own`
/// are the leaves that this rank has gradients for, in the order in which it will give them.
std::unique_ptr<autodiff::Reducer::Round> begin_buckets(std::string_view op, std::shared_ptr<Group> group,
                                                        std::span<const Ref<MarkedLeaf>> own);

}  // namespace kiln::detail::distributed
