#include "io/grouped_entry.hpp"

#include <nlohmann/json.hpp>
#include <vector>

#include "core/fail.hpp"
#include "core/shape_math.hpp"
#include "io/stored_array.hpp"

namespace kiln::detail {

using nlohmann::json;

GroupedEntry GroupedEntry::parse(const std::string& text) try {
  const json entry = json::parse(text);
  const StoredType* const type =
      StoredType::named(&StoredType::safetensors, entry.at("dtype").get<std::string>());
  const auto sizes = entry.at("shape").get<std::vector<std::int64_t>>();
  if (type == nullptr || sizes.size() > max_rank)
    fail("its description has an unknown dtype or too many axes");
  GroupedEntry parsed{{{}, type->dtype}, {entry.at("bits"), entry.at("transposed")}, entry.at("zero_points")};
  for (const std::int64_t size : sizes) parsed.spec.shape.push_back(size);
  check_spec("its description", parsed.spec);
  return parsed;
} catch (const json::exception& error) {
  fail("its description is damaged: {}", error.what());
}

std::string GroupedEntry::text() const {
  return json{{"dtype", StoredType::of(spec.dtype).safetensors},
              {"shape", std::vector(spec.shape.begin(), spec.shape.end())},
              {"bits", form.bits},
              {"transposed", form.is_transposed},
              {"zero_points", has_zero_points}}
      .dump();
}

}  // namespace kiln::detail
