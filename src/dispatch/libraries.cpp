#include "dispatch/libraries.hpp"

#include <string>
#include <utility>

#include "kiln/cpu.hpp"
#include "runtime/modes.hpp"
#include "runtime/stack.hpp"

namespace kiln::detail {
namespace {

using runtime::ArrayRef;
using runtime::Arrays;
using runtime::Engine;

Engine& host_engine() { return *runtime::find_engine(executor<Cpu>({})); }

}  // namespace

bool is_host(const Executor& executor) { return &executor == &host_engine(); }

bool runs_kernels(const Executor& executor) { return dynamic_cast<const Engine*>(&executor) != nullptr; }

AnyTensors run_on_arrays(std::string_view name, const AnyTensors& inputs,
                         const std::function<Arrays(Engine&, std::span<const ArrayRef>)>& call) {
  auto& engine = static_cast<Engine&>(inputs[0].executor());
  Arrays arrays;
  for (const AnyTensor& input : inputs) arrays.push_back(ArrayRef::downcast(input.handle()));
  const auto counted = [&] {
    Arrays results = call(engine, arrays);
    if (!results.empty()) engine.launcher().count_launches();
    return results;
  };
  const auto timed = [&] {
    const auto& [shape, dtype] = inputs[0].spec();
    return engine.profiler().time(
        {.name = std::string(name), .problem = to_string(dtype) + to_string(shape), .dtype = dtype}, counted);
  };
  AnyTensors results;
  for (ArrayRef& result : engine.profiler().is_on() ? timed() : counted())
    results.emplace_back(std::move(result), engine);
  return results;
}

AnyTensors on_host(std::string_view name, const AnyTensors& inputs,
                   const std::function<AnyTensors(AnyTensors&)>& compute) {
  Executor& device = inputs[0].executor();
  const auto round_trip = [&](const auto& read) {
    AnyTensors copies;
    for (const AnyTensor& input : inputs)
      copies.push_back(upload(host_engine(), input.spec(), input.dtype(), read(input).bytes));
    AnyTensors results = compute(copies);
    for (AnyTensor& result : results)
      result = upload(device, result.spec(), result.dtype(), download(result).bytes);
    return results;
  };
  if (!runs_kernels(device)) return round_trip([](const AnyTensor& input) { return download(input); });

  runtime::has_used_host = true;
  return run_on_arrays(
      std::string(name) + " on the host", inputs, [&](Engine& engine, std::span<const ArrayRef> /*arrays*/) {
        // `Engine::download` would throw faults that belong to the application's next read.
        const auto read = [&](const AnyTensor& input) {
          HostData data{input.spec(), host_vector<std::byte>(input.spec().bytes())};
          const ArrayRef dense =
              engine.densify(ArrayRef::downcast(input.handle()), row_major(input.rank()), input.dtype());
          if (!data.bytes.empty()) engine.driver().download(dense->data(), data.bytes);
          return data;
        };
        Arrays results;
        for (const AnyTensor& result : round_trip(read))
          results.push_back(ArrayRef::downcast(result.handle()));
        return results;
      });
}

}  // namespace kiln::detail
