#include "cuda/attention/recurrence_kernels.hpp"

#include <fmt/format.h>

#include "core/hash.hpp"
#include "cuda/kernels/sources.hpp"

namespace kiln::detail::cuda {

std::optional<RowTiling> RecurrenceVariant::tiling() const {
  using Instruction = RowTiling::Instruction;
  RowTiling tiling{
      .instruction = RowTiling::instruction_for(sm, dtype, false), .dtype = dtype, .step_rows = 64};
  if (tiling.instruction == Instruction::fma) return std::nullopt;
  const int key_bytes = tiling.row_bytes(key_features);
  if (pass == Pass::states) return tiling.fitted(sm, key_bytes + tiling.row_bytes(tiling.block_rows()), 0);
  tiling.warps = 8;
  return tiling.fitted(sm, key_bytes + tiling.row_bytes(value_features), key_bytes);
}

std::string RecurrenceVariant::source() const {
  return fmt::format(R"({}
#define {}
constexpr int key_features = {}, value_features = {}, longest_chunk = {};
{})",
                     tiling()->source(access_bytes), pass == Pass::states ? "STATES" : "RESULT", key_features,
                     value_features, longest_chunk, recurrence_source);
}

std::size_t RecurrenceVariant::hash() const {
  auto hash = static_cast<std::uint64_t>(dtype);
  for (const int field : {static_cast<int>(pass), key_features, value_features})
    hash = hash_combine(hash, field);
  return hash;
}

}  // namespace kiln::detail::cuda
