#include "cases/runner.hpp"

#include <algorithm>
#include <cmath>
#include <ostream>

#include "cases/table.hpp"
#include "core/fail.hpp"
#include "support/tuning.hpp"

namespace kiln::cases {
namespace {

using detail::fail;

template <class T, class Agree>
void compare_each(std::string_view what, const Tensor<>& tensor, const std::vector<T>& want,
                  const Agree& agree) {
  const std::vector<T> got = tensor.to_vector<T>();
  const auto [found, wanted] = std::ranges::mismatch(got, want, agree);
  if (found != got.end())
    fail("{}: element {} of {} is {}, not {}", what, found - got.begin(), tensor.shape(), *found, *wanted);
}

void compare(std::string_view what, const Tensor<>& got, const Elements& want) {
  const auto& [shape, dtype] = want.spec;
  if (got.shape() != shape || got.dtype() != dtype)
    fail("{}: expected {} {}, got {} {}", what, dtype, shape, got.dtype(), got.shape());
  if (!is_floating(dtype) && !is_complex(dtype))
    return compare_each(what, got, want.integers, std::equal_to());

  double scale = 1;
  for (const double value : want.reals) scale = std::max(scale, std::isfinite(value) ? std::abs(value) : 0);
  compare_each(what, is_complex(dtype) ? view_as_real(got) : got, want.reals,
               [&](double found, double wanted) {
                 if (!std::isfinite(wanted))
                   return found == wanted || (std::isnan(found) && std::isnan(wanted));
                 return std::abs(found - wanted) <= 1e-4 * std::abs(wanted) + 1e-5 * scale;
               });
}

/// The gradients that each differentiable output sends back.
std::vector<Gradients> differentiate(const Case& call, const Tensors& outputs, Storage storage) {
  std::vector<std::size_t> fed;
  for (std::size_t i = 0; i < call.output_gradients.size(); ++i) {
    if (call.output_gradients[i]) fed.push_back(i);
  }
  std::vector<Gradients> passes;
  passes.reserve(fed.size());
  for (const std::size_t i : fed) {
    const Tensor<> gradient = to_tensor(*call.output_gradients[i], storage);
    passes.push_back(outputs[i].backward(gradient, {.retain_graph = i != fed.back()}));
  }
  return passes;
}

void compare_gradient(std::string_view name, const Tensor<>& leaf, const std::vector<Gradients>& passes,
                      const Elements& want) {
  Tensor<> total;
  for (const Gradients& pass : passes) {
    if (pass.contains(leaf)) total = total.defined() ? total + pass[leaf] : pass[leaf];
  }
  if (!total.defined()) fail("no gradient reaches '{}'", name);
  compare(fmt::format("the gradient of '{}'", name), total, want);
}

/// Throws an `Error` that says how the case fails.
void run(const Case& call, Storage storage) {
  const Op& op = find_op(call.op);
  Arguments arguments(call, storage);
  const Tensors outputs = op(arguments).tensors;
  arguments.require_all_used();
  if (outputs.size() != call.outputs.size())
    fail("expected {} outputs, got {}", call.outputs.size(), outputs.size());

  // Before anything is read, so that the two passes may fuse as they do in training.
  const std::vector<Gradients> passes = differentiate(call, outputs, storage);
  for (std::size_t i = 0; i < outputs.size(); ++i)
    compare(fmt::format("output {}", i), outputs[i], call.outputs[i]);
  for (const auto& [name, wanted] : call.gradients) {
    const auto leaves = arguments.get<Tensors>(name);
    if (leaves.size() != wanted.size())
      fail("'{}' has {} tensors but {} gradients", name, leaves.size(), wanted.size());
    for (std::size_t i = 0; i < leaves.size(); ++i) compare_gradient(name, leaves[i], passes, wanted[i]);
  }
  sync(default_device());
}

bool passes(const Case& call, std::ostream& log, std::string_view remark = {}) {
  for (const Storage storage : {Storage::contiguous, Storage::strided}) {
    try {
      run(call, storage);
    } catch (const Error& error) {
      log << "FAILED " << call.id << remark << (storage == Storage::strided ? " (strided): " : ": ")
          << error.what();
      try {
        // Work that is still queued must not fail the next case.
        sync(default_device());
      } catch (const Error& later) {
        log << "; then " << later.what();
      }
      log << '\n' << std::flush;
      return false;
    }
  }
  return true;
}

std::vector<TuningChoice> data_grad_choices() {
  std::vector<TuningChoice> choices = tuning_choices();
  std::erase_if(choices, [](const TuningChoice& choice) { return choice.op != TunedOp::conv_data_grad; });
  return choices;
}

std::int64_t data_grad_calls() {
  std::int64_t calls = 0;
  for (const TuningChoice& choice : data_grad_choices()) calls += choice.calls;
  return calls;
}

bool passes_with_each_candidate(const Case& call, std::ostream& log) {
  const auto passes_with = [&](const std::string& candidate) {
    const test::Forced forced(TunedOp::conv_data_grad, candidate);
    return passes(call, log, " by " + candidate);
  };
  const std::int64_t calls_before = data_grad_calls();
  if (!passes_with("general")) return false;
  return data_grad_calls() == calls_before ||
         std::ranges::all_of(data_grad_choices().back().candidates, passes_with,
                             &TuningChoice::Candidate::name);
}

}  // namespace

std::size_t count_failures(std::span<const Case> cases, std::ostream& log, bool each_candidate) {
  return std::ranges::count_if(cases, [&](const Case& call) {
    return !passes(call, log) || (each_candidate && !passes_with_each_candidate(call, log));
  });
}

}  // namespace kiln::cases
