#pragma once

namespace kiln::detail::fusion {

/// Runs this thread's queues on all devices.
void flush_thread();

}  // namespace kiln::detail::fusion
