#include "kiln/ops/any_tensor.hpp"

#include <vector>

#include "core/fail.hpp"
#include "core/scoped_value.hpp"
#include "core/shape_math.hpp"
#include "ops/complex.hpp"
#include "ops/scopes.hpp"
#include "ops/shape_rules.hpp"

namespace kiln::detail {
namespace {

[[gnu::noinline]] Handles run_observed(Executor& executor, const ops::Call& call,
                                       std::span<AnyTensor> inputs) {
  ScalarObserver& observer = *scalar_observer;
  // The observer must not see the ops that the backends run internally.
  const ScopedValue unobserved(scalar_observer, nullptr);
  const bool is_scalar = call.results.size() == 1 && call.results[0].shape.numel() == 1;
  SmallVector<ops::Handle, 8> handles;
  for (AnyTensor& input : inputs) handles.push_back(is_scalar ? input.handle() : std::move(input).handle());
  Handles results = executor.run(call, handles);
  if (is_scalar) observer.on_op(call.op, inputs, {results[0], executor});
  for (AnyTensor& input : inputs) input = {};
  return results;
}

/// Fills in the call's results, or throws. Returns false if an input is encoded.
bool check(Executor& executor, ops::Call& call, std::span<AnyTensor> inputs) {
  SmallVector<const TensorSpec*, 8> specs;
  bool are_plain = true;
  for (const AnyTensor& input : inputs) {
    if (!input.is_plain_on(executor)) {
      if (&input.executor() != &executor) {
        fail("{}: expected all tensors on one device, got {} and {}", ops::name(call.op), executor.name(),
             input.executor().name());
      }
      // A complex op is checked as the ops on its parts.
      if (is_complex(input.dtype())) return false;
      are_plain = false;
    }
    specs.push_back(&input.spec());
    if (input_observer != nullptr) input_observer->on_input(input);
  }
  infer_results(call, specs);
  return are_plain;
}

Handles run_plain(Executor& executor, const ops::Call& call, std::span<AnyTensor> inputs) {
  if (scalar_observer != nullptr) return run_observed(executor, call, inputs);
  SmallVector<ops::Handle, 8> handles;
  for (AnyTensor& input : inputs) handles.push_back(std::move(input).handle());
  return executor.run(call, handles);
}

}  // namespace

void AnyTensor::refuse_undefined() {
  fail("the tensor is undefined: it was default-constructed or moved from");
}

void AnyTensor::refuse_encoded() const { Encoded::of(*this).refuse_handle(); }

Executor& AnyTensor::executor_of_parts() const { return Encoded::of(*this).parts()[0].executor(); }

// The calls on the path of every op are flattened, which saves a small op about a tenth of its cost.
[[gnu::flatten]] AnyTensor run(Executor& executor, ops::Call& call, std::span<AnyTensor> inputs) {
  if (!check(executor, call, inputs)) return std::move(run_encoded(executor, call.op, inputs)[0]);
  return {std::move(run_plain(executor, call, inputs)[0]), executor};
}

[[gnu::flatten]] AnyTensors run(Executor& executor, ops::Op op, std::span<AnyTensor> inputs) {
  ops::Call call{std::move(op), {}};
  if (!check(executor, call, inputs)) return run_encoded(executor, call.op, inputs);
  AnyTensors results;
  for (ops::Handle& handle : run_plain(executor, call, inputs))
    results.emplace_back(std::move(handle), executor);
  return results;
}

AnyTensor upload(Executor& executor, const TensorSpec& spec, DType source_dtype,
                 std::span<const std::byte> source) {
  check_spec("tensor", spec);
  const std::size_t count = source.size() / size_of(source_dtype);
  if (std::cmp_not_equal(count, spec.shape.numel())) {
    fail("tensor: shape {} needs {} values, got {}", spec.shape, spec.shape.numel(), count);
  }
  if (is_complex(spec.dtype)) return upload_complex(executor, spec, source_dtype, source);
  if (source_dtype == spec.dtype) return {executor.upload(spec, source), executor};
  std::vector<std::byte> converted = host_vector<std::byte>(spec.bytes());
  convert_elements(source_dtype, source, spec.dtype, converted);
  return {executor.upload(spec, converted), executor};
}

void download(const AnyTensor& tensor, DType dtype, std::span<std::byte> target) {
  if (tensor.is_encoded() && is_complex(tensor.dtype()))
    return is_complex(dtype) ? download(view_as_real(flatten(tensor, 0, -1)), real_type(dtype), target)
                             : download(cast(tensor, dtype), dtype, target);
  if (tensor.is_encoded()) return download(Encoded::of(tensor).decode(), dtype, target);
  if (is_complex(dtype) && !is_complex(tensor.dtype())) return download(cast(tensor, dtype), dtype, target);
  if (dtype == tensor.dtype()) return tensor.executor().download(tensor.handle(), target);
  convert_elements(tensor.dtype(), download(tensor).bytes, dtype, target);
}

HostData download(const AnyTensor& tensor) {
  HostData data{tensor.spec(), host_vector<std::byte>(tensor.spec().bytes())};
  download(tensor, tensor.dtype(), data.bytes);
  return data;
}

}  // namespace kiln::detail
