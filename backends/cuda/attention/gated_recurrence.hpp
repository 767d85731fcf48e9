#pragma once

#include <optional>
#include <span>
#include <string>

#include "cuda/compile/module.hpp"
#include "runtime/cache/device_cache.hpp"
#include "runtime/engine.hpp"

namespace kiln::detail::cuda {

/// What kernels/gated_recurrence.cu is compiled for.
struct GatedRecurrenceVariant {
  DType dtype = DType::bf16;
  int size = 0;
  bool is_lstm = true;
  bool is_backward = false;
  int tiles = 1;

  /// Returns nothing unless `op` is a gated recurrence in a half type, or its gradient, whose weights the GPU
  /// can hold in shared memory, and whose batch is too small for a product in each step to be faster.
  static std::optional<GatedRecurrenceVariant> of(const Gpu& gpu, const ops::Composite& op, Specs inputs);

  int shared_bytes() const;
  std::string source() const;

  friend bool operator==(const GatedRecurrenceVariant&, const GatedRecurrenceVariant&) = default;
};

/// LSTMs and GRUs on one device, with one launch for a whole sequence. It is thread-safe.
class GatedRecurrences {
 public:
  GatedRecurrences(const PrimaryContext& context, Compiler& compiler)
      : context_(context), compiler_(compiler) {}

  bool takes(const ops::Composite& op, Specs inputs) const {
    return GatedRecurrenceVariant::of(context_.gpu(), op, inputs).has_value();
  }
  /// `takes` must have accepted the call.
  runtime::Arrays run(runtime::Engine& engine, const ops::Call& call,
                      std::span<const runtime::ArrayRef> inputs);

 private:
  struct Loaded {
    Loaded(const PrimaryContext& context, Compiler& compiler, const GatedRecurrenceVariant& variant);

    Module module;
    Function function;
  };

  const PrimaryContext& context_;
  Compiler& compiler_;
  runtime::DeviceCache<GatedRecurrenceVariant, Loaded> kernels_{module_cache_bytes};
};

}  // namespace kiln::detail::cuda
