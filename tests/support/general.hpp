#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kiln/runtime/engine_backend.hpp"

namespace kiln::test {

class General;

struct GeneralDevice {
  using Backend = General;

  /// Without shuffles, the lanes of a row meet in workgroup memory alone.
  bool shuffles = true;

  friend bool operator==(const GeneralDevice&, const GeneralDevice&) = default;
};

/// A backend that supplies only what a new device must: memory, copies and launching a program. It poses as a
/// GPU and interprets the programs on the CPU, so that the GPU schedules, command graphs, the splitting of
/// long rows, epilogues and the general matmul, convolution and pooling are tested on every machine. An
/// access outside a binding is an error.
class General : public EngineBackend<General, GeneralDevice> {
 public:
  static std::string name(const Device& device);
  static detail::runtime::Engine& kiln_engine(const Device& device);
  static std::vector<std::shared_ptr<fusion::Provider>> fusion_providers();

  /// How many products have run with an epilogue, and how many of those with a prologue too.
  static inline std::atomic<int> epilogues{0};
  static inline std::atomic<int> prologues{0};

  /// While this is set, a program with more arguments fails to compile.
  static inline std::optional<std::size_t> most_arguments;
};

}  // namespace kiln::test
