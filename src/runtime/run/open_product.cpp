#include "runtime/run/open_product.hpp"

#include <bit>
#include <utility>

#include "runtime/precision.hpp"
#include "runtime/run/epilogue.hpp"
#include "runtime/run/prologue.hpp"

namespace kiln::detail::runtime {
namespace {

/// A second reference to each input keeps a trial from overwriting it.
std::vector<ArrayRef> shared(std::span<const ArrayRef> inputs) { return {inputs.begin(), inputs.end()}; }

template <class Run>
Candidate trial_of(std::string name, const Run& run) {
  return {std::move(name), [run](const Operands& given, const Ref<Allocation>& /*workspace*/) {
            std::vector<ArrayRef> inputs = shared(given.inputs);
            run(given.engine, given.call, inputs);
          }};
}

}  // namespace

int TileNest::widest_vector(std::int64_t columns) const {
  constexpr std::int64_t access_bytes = 16;
  std::int64_t multiples = 8 | columns;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const Operand& operand = operands[i];
    if (!operand.has_columns) continue;
    multiples |= operand.row_stride | operand.start;
    if (operand.kind == Operand::Kind::index) continue;
    const auto bytes = static_cast<std::int64_t>(size_of(nest->dtype_of(i)));
    multiples |= std::bit_cast<std::intptr_t>(operand.data) % access_bytes / bytes;
    if (operand.row_stride != 0) multiples |= access_bytes / bytes;
  }
  return static_cast<int>(multiples & -multiples);
}

Arrays run_in_one_kernel(Engine& engine, const ops::Call& call, std::span<ArrayRef> inputs,
                         const LaunchProduct& launch) {
  const FusedEpilogue* const op = epilogue_in(call.op);
  if (op == nullptr) return run_as_prologue(engine, call, inputs, launch);
  const std::optional<MatrixProduct> product = MatrixProduct::of(*op, inputs);
  return product ? run_as_epilogue(engine, call, inputs, *product, nullptr, launch) : Arrays();
}

void inspect(Engine& engine, const ops::Call& call, std::span<const ArrayRef> inputs,
             const std::function<void(const OpenProduct&)>& visit) {
  std::vector<ArrayRef> own = shared(inputs);
  run_in_one_kernel(engine, call, own, [&](const OpenProduct& open) {
    visit(open);
    return false;
  });
}

Arrays run_separately(Engine& engine, const ops::Call& call, std::span<ArrayRef> inputs) {
  return epilogue_in(call.op) != nullptr ? run_product_then_nest(engine, call, inputs)
                                         : run_nest_then_product(engine, call, inputs);
}

bool ProductKernels::is_worth_trying(const ops::Call& call) const {
  const ops::Call product = product_of(call);
  const Shape& shape = product.results[0].shape;
  return is_matrix_product(product.op) && shape.numel() > 0 &&
         (fills_device(shape.numel() / shape[1], shape[1]) ||
          !Precision::current().forced(TunedOp::epilogue).empty());
}

Arrays ProductKernels::run_fastest(Engine& engine, const ops::Call& call, std::span<ArrayRef> inputs) {
  if (!is_worth_trying(call)) return {};
  const auto run_kernel = [this](const std::string& kernel) {
    return [this, kernel](Engine& on, const ops::Call& given, std::span<ArrayRef> arrays) {
      return run_in_one_kernel(on, given, arrays,
                               [&](const OpenProduct& open) { return launch(open, kernel); });
    };
  };
  const auto list = [&] {
    Candidates candidates{trial_of("separate", run_separately)};
    inspect(engine, call, inputs, [&](const OpenProduct& open) {
      for (const std::string& kernel : kernels_for(open))
        candidates.push_back(trial_of(kernel, run_kernel(kernel)));
    });
    return candidates;
  };

  // Nothing reads or writes this stand-in, which tells the tuner the product's shape.
  const TensorSpec spec = product_of(call).results[0];
  const auto stand_in = ArrayRef::make(Ref<Allocation>::make(nullptr), Layout::dense(spec.shape), spec.dtype);
  ArrayRef unused;
  const std::string winner = engine.tuner().pick({engine, call, inputs, *stand_in, &unused}, list);
  return winner.empty() || winner == "separate" ? Arrays() : run_kernel(winner)(engine, call, inputs);
}

}  // namespace kiln::detail::runtime
