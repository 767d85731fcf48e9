#include "cuda/fft/cufft.hpp"

#include <cufft.h>

#include <mutex>
#include <optional>
#include <utility>

#include <algorithm>
#include "core/fail.hpp"
#include "core/hash.hpp"
#include "cuda/api/context.hpp"
#include "cuda/driver.hpp"
#include "kiln/core/immortal.hpp"
#include "runtime/cache/device_cache.hpp"
#include "runtime/run/op.hpp"
#include "runtime/tuning/key.hpp"

namespace kiln::detail::cuda {
namespace {

using runtime::ArrayRef;
using Kind = runtime::FourierProblem::Kind;

struct CufftApi {
  SharedLibrary library;

  KILN_DETAIL_IMPORT(library, cufftCreate);
  KILN_DETAIL_IMPORT(library, cufftDestroy);
  KILN_DETAIL_IMPORT(library, cufftSetAutoAllocation);
  KILN_DETAIL_IMPORT(library, cufftMakePlanMany64);
  KILN_DETAIL_IMPORT(library, cufftSetWorkArea);
  KILN_DETAIL_IMPORT(library, cufftSetStream);
  KILN_DETAIL_IMPORT(library, cufftExecC2C);
  KILN_DETAIL_IMPORT(library, cufftExecR2C);
  KILN_DETAIL_IMPORT(library, cufftExecC2R);
  KILN_DETAIL_IMPORT(library, cufftExecZ2Z);
  KILN_DETAIL_IMPORT(library, cufftExecD2Z);
  KILN_DETAIL_IMPORT(library, cufftExecZ2D);
};

const std::optional<CufftApi>& cufft() {
  static const auto functions = []() -> std::optional<CufftApi> {
    try {
      return CufftApi{open_toolkit_library("cufft", 1)};
    } catch (const Error& error) {
      warn_of_slow_kernels("Fourier transforms", "cuFFT", error);
      return std::nullopt;
    }
  }();
  return functions;
}

void check(cufftResult status, std::string_view action) {
  if (status == CUFFT_SUCCESS) return;
  const std::string message =
      fmt::format("fft: cuFFT could not {}: status {}", action, static_cast<int>(status));
  if (status == CUFFT_ALLOC_FAILED) throw OutOfMemory(message);
  throw Error(message);
}

struct PlanKey {
  const PrimaryContext* context;
  cufftType type;
  long long length;
  long long signals;

  friend bool operator==(const PlanKey&, const PlanKey&) = default;
};

class Plan {
 public:
  explicit Plan(const PrimaryContext& context) : context_(context) {
    check(cufft()->cufftCreate(&handle_), "make a plan");
  }
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;
  ~Plan() {
    context_.unload_when_idle([&] { cufft()->cufftDestroy(handle_); });
  }

  void prepare(PlanKey key) {
    type_ = key.type;
    check(cufft()->cufftSetAutoAllocation(handle_, 0), "make a plan");
    check(cufft()->cufftMakePlanMany64(handle_, 1, &key.length, nullptr, 1, 0, nullptr, 1, 0, key.type,
                                       key.signals, &workspace_bytes_),
          "make a plan");
  }

  void run(runtime::Engine& engine, std::byte* source, std::byte* target, int direction) {
    const Ref<runtime::Allocation> workspace = engine.allocate(workspace_bytes_ + 1);
    const std::scoped_lock lock(mutex_);
    check(cufft()->cufftSetStream(handle_, context_.stream()), "take a stream");
    check(cufft()->cufftSetWorkArea(handle_, workspace->address()), "take a workspace");
    const auto execute = [&]<class From, class To, class... Rest>(
                             cufftResult (*function)(cufftHandle, From*, To*, Rest...), Rest... rest) {
      check(function(handle_, reinterpret_cast<From*>(source), reinterpret_cast<To*>(target), rest...),
            "transform");
    };
    switch (type_) {
      case CUFFT_C2C: return execute(cufft()->cufftExecC2C, direction);
      case CUFFT_R2C: return execute(cufft()->cufftExecR2C);
      case CUFFT_C2R: return execute(cufft()->cufftExecC2R);
      case CUFFT_Z2Z: return execute(cufft()->cufftExecZ2Z, direction);
      case CUFFT_D2Z: return execute(cufft()->cufftExecD2Z);
      case CUFFT_Z2D: return execute(cufft()->cufftExecZ2D);
    }
  }

 private:
  const PrimaryContext& context_;
  cufftHandle handle_ = 0;
  cufftType type_ = CUFFT_C2C;
  std::size_t workspace_bytes_ = 0;
  Mutex mutex_;
};

std::shared_ptr<Plan> plan_for(const PlanKey& key) {
  // A plan holds tables and code on the GPU, whose size cuFFT does not report.
  constexpr std::size_t plan_bytes = 1 << 20;
  static Immortal<runtime::DeviceCache<PlanKey, Plan>> plans(256 * plan_bytes);
  return plans->find_or_make(key, hash_combine(hash_combine(key.type, key.length), key.signals), [&] {
    const auto plan = std::make_shared<Plan>(*key.context);
    plan->prepare(key);
    return CacheEntry<Plan>{plan, plan_bytes + 16 * static_cast<std::size_t>(key.length)};
  });
}

cufftType type_of(Kind kind, bool is_double) {
  if (kind == Kind::real_forward) return is_double ? CUFFT_D2Z : CUFFT_R2C;
  if (kind == Kind::real_inverse) return is_double ? CUFFT_Z2D : CUFFT_C2R;
  return is_double ? CUFFT_Z2Z : CUFFT_C2C;
}

/// cuFFT overwrites a spectrum, and does not ignore the imaginary parts that must be zero.
ArrayRef clean_spectrum(runtime::Engine& engine, const runtime::Array& given, std::int64_t length) {
  const int rank = given.shape().rank();
  ArrayRef copy = engine.allocate(given.spec(), row_major(rank));
  engine.copy(given, *copy);
  const TensorSpec number{{}, given.dtype()};
  const Layout ends = copy->layout()
                          .sliced(rank - 2, 0, length % 2 == 0 ? 2 : 1, std::max<std::int64_t>(length / 2, 1))
                          .sliced(rank - 1, 1, 1, 1);
  engine.copy(*run_op(engine, {ops::Full{number, 0}, {number}}, {})[0], *view_of(*copy, ends));
  return copy;
}

}  // namespace

runtime::Arrays fourier(runtime::Engine& engine, const runtime::FourierProblem& problem,
                        const ArrayRef& input, const TensorSpec& result) {
  const PrimaryContext* const context = context_of(engine.driver());
  if (context == nullptr || !cufft()) return {};
  ArrayRef source = problem.kind == Kind::real_inverse
                        ? clean_spectrum(engine, *input, problem.length)
                        : engine.densify(input, row_major(input->shape().rank()), result.dtype);
  if (runtime::alignment_of(source->data()) < 16) source = engine.clone(*source);
  ArrayRef target = engine.allocate(result, row_major(result.shape.rank()));
  const std::int64_t elements = (problem.kind == Kind::real_forward ? input->shape() : result.shape).numel();
  const PrimaryContext::Scope scope(*context);
  plan_for({context, type_of(problem.kind, result.dtype == DType::f64), problem.length,
            elements / problem.length / (problem.is_real() ? 1 : 2)})
      ->run(engine, source->data(), target->data(), problem.is_inverse() ? CUFFT_INVERSE : CUFFT_FORWARD);
  return runtime::Arrays::of(std::move(target));
}

}  // namespace kiln::detail::cuda
