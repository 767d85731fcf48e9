#include "cases/case_file.hpp"

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>
#include <sstream>
#include <utility>

#include "core/fail.hpp"
#include "core/shape_math.hpp"
#include "data/input_file.hpp"

namespace kiln::cases {
namespace {

using detail::fail;
using Json = nlohmann::json;

const Json& list_at(const Json& object, const char* key) {
  const Json& list = object.at(key);
  if (!list.is_array()) fail("expected '{}' to be a list, got a {}", key, list.type_name());
  return list;
}

DType parse_dtype(const std::string& name) {
  for (int number = 0; number < detail::dtype_count; ++number) {
    if (to_string(static_cast<DType>(number)) == name) return static_cast<DType>(number);
  }
  fail("unknown dtype '{}'", name);
}

double parse_real(const Json& json) {
  if (!json.is_string()) return json.get<double>();
  const std::optional<double> special = special_number(json.get<std::string>());
  if (!special) fail("expected a number, got {}", json.dump());
  return *special;
}

std::int64_t parse_integer(const Json& json) {
  if (json.is_boolean()) return json.get<bool>() ? 1 : 0;
  if (!json.is_number_integer()) fail("expected an integer, got {}", json.dump());
  return json.get<std::int64_t>();
}

Elements parse_tensor(const Json& json) {
  Elements tensor;
  TensorSpec& spec = tensor.spec;
  spec.dtype = parse_dtype(json.at("dtype").get<std::string>());
  for (const Json& size : list_at(json, "shape")) spec.shape.push_back(parse_integer(size));
  detail::check_spec("tensor", spec);
  const Json& data = list_at(json, "data");
  const std::int64_t count = spec.shape.numel() * (is_complex(spec.dtype) ? 2 : 1);
  if (std::cmp_not_equal(data.size(), count))
    fail("a tensor of shape {} needs {} elements, got {}", spec.shape, count, data.size());
  for (const Json& element : data) {
    if (is_floating(spec.dtype) || is_complex(spec.dtype)) {
      tensor.reals.push_back(parse_real(element));
    } else {
      tensor.integers.push_back(parse_integer(element));
    }
  }
  return tensor;
}

std::vector<Elements> parse_tensors(const Json& json) {
  if (!json.is_array()) return {parse_tensor(json)};
  std::vector<Elements> tensors;
  for (const Json& item : json) tensors.push_back(parse_tensor(item));
  return tensors;
}

Value parse_value(const Json& json, int depth = 0) {
  // A `None` in a list of sizes keeps the size, which Kiln writes as -1.
  if (json.is_null() && depth > 0) return {std::int64_t{-1}};
  if (json.is_boolean()) return {json.get<bool>()};
  if (json.is_number_integer()) return {json.get<std::int64_t>()};
  if (json.is_number()) return {json.get<double>()};
  if (json.is_string()) return {json.get<std::string>()};
  if (!json.is_array()) return {parse_tensor(json)};
  if (depth == 2) fail("an argument's lists may nest two deep");
  Value::List list;
  for (const Json& item : json) list.push_back(parse_value(item, depth + 1));
  return {std::move(list)};
}

Values parse_arguments(const Json& json) {
  Values values;
  for (const auto& [name, value] : json.items()) {
    if (!value.is_null()) values.emplace(name, parse_value(value));
  }
  return values;
}

Case parse_case(const Json& json) {
  Case parsed;
  parsed.id = json.at("id").get<std::string>();
  parsed.op = json.at("op").get<std::string>();
  parsed.arguments = parse_arguments(json.at("args"));
  parsed.outputs = parse_tensors(list_at(json, "outputs"));
  if (!json.contains("grads")) return parsed;

  for (const auto& [name, gradients] : json.at("grads").items()) {
    if (!parsed.arguments.contains(name)) fail("'grads' names '{}', which is not an argument", name);
    parsed.gradients.emplace(name, parse_tensors(gradients));
  }
  for (const Json& fed : list_at(json, "output_grads"))
    parsed.output_gradients.push_back(fed.is_null() ? std::nullopt : std::optional(parse_tensor(fed)));
  if (parsed.output_gradients.size() != parsed.outputs.size())
    fail("expected {} 'output_grads', got {}", parsed.outputs.size(), parsed.output_gradients.size());
  return parsed;
}

void read_file(const std::filesystem::path& path, std::vector<Case>& cases) {
  detail::InputFile file("cases", path);
  std::stringstream text;
  std::vector<char> piece(1 << 16);
  while (const std::size_t count = file.read(std::as_writable_bytes(std::span(piece))))
    text << std::string_view(piece.data(), count);

  std::string line;
  for (int number = 1; std::getline(text, line); ++number) {
    if (line.find_first_not_of(" \t\r") == std::string::npos) continue;
    try {
      cases.push_back(parse_case(Json::parse(line)));
    } catch (const std::exception& error) {
      file.refuse("line {}: {}", number, error.what());
    }
  }
}

}  // namespace

Values parse_values(std::string_view json) { return parse_arguments(Json::parse(json)); }

std::optional<double> special_number(std::string_view text) {
  using Limits = std::numeric_limits<double>;
  if (text == "nan") return Limits::quiet_NaN();
  if (text == "inf") return Limits::infinity();
  return text == "-inf" ? std::optional(-Limits::infinity()) : std::nullopt;
}

std::vector<Case> read_cases(const std::filesystem::path& folder) {
  std::error_code error;
  std::vector<std::filesystem::path> files;
  for (const std::filesystem::directory_entry& entry : std::filesystem::directory_iterator(folder, error)) {
    const std::string name = entry.path().filename();
    if (name.ends_with(".jsonl") || name.ends_with(".jsonl.gz")) files.push_back(entry.path());
  }
  if (error) fail("cases: cannot list the folder '{}': {}", folder.string(), error.message());
  std::ranges::sort(files);

  std::vector<Case> cases;
  for (const std::filesystem::path& file : files) read_file(file, cases);
  if (cases.empty()) fail("cases: no *.jsonl or *.jsonl.gz file in '{}' holds a case", folder.string());
  return cases;
}

}  // namespace kiln::cases
