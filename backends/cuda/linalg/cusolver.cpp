#include "cuda/linalg/cusolver.hpp"

#include <algorithm>
#include <limits>
#include <mutex>
#include <utility>

#include "core/shape_math.hpp"
#include "cuda/driver.hpp"
#include "cuda/linalg/solver_api.hpp"
#include "runtime/modes.hpp"
#include "runtime/run/op.hpp"

namespace kiln::detail::cuda {
namespace {

using runtime::Array;
using runtime::ArrayRef;
using runtime::Arrays;
using Kind = runtime::MatrixProblem::Kind;

/// The batched Jacobi methods take no larger matrices, and the other batched routines lose to a loop above
/// the second size.
constexpr int largest_jacobi = 32;
constexpr int largest_batched = 512;

/// The libraries work in place on column-major matrices, and so the results are laid out like that.
template <class T>
class Solver {
 public:
  Solver(runtime::Engine& engine, const Routines<T>& routines, const SolverHandles& handles,
         const runtime::MatrixProblem& problem, const Array& a)
      : engine_(engine),
        call_(routines),
        handles_(handles),
        problem_(problem),
        batch_shape_(sub_shape(a.shape(), 0, a.shape().rank() - 2)),
        count_(static_cast<int>(batch_shape_.numel())),
        m_(static_cast<int>(a.shape()[-2])),
        n_(static_cast<int>(a.shape()[-1])),
        a_(copy_of(a)),
        info_(engine.allocate({batch_shape_, DType::i32}, row_major(batch_shape_.rank()))) {}

  Arrays run(std::span<const ArrayRef> inputs) {
    switch (problem_.kind) {
      case Kind::cholesky: return cholesky();
      case Kind::lu: return lu();
      case Kind::qr: return qr();
      case Kind::eigh: return eigh();
      case Kind::svd: return svd();
      case Kind::solve: return {};
      case Kind::solve_triangular: break;
    }
    return solve_triangular(*inputs[1]);
  }

 private:
  Arrays cholesky() {
    constexpr auto lower = CUBLAS_FILL_MODE_LOWER;
    if (is_batched(largest_batched)) {
      check(call_.potrfBatched(solver(), lower, n_, pointers_to(*a_), n_, info(), count_), "factor");
    } else {
      reserve(call_.potrf_bufferSize, lower, n_, at(*a_), n_);
      for (int i = 0; i < count_; ++i)
        check(call_.potrf(solver(), lower, n_, at(*a_, i), n_, work_, room_, info(i)), "factor");
    }
    return {a_, info_};
  }

  Arrays lu() {
    const ArrayRef swaps = result(1);
    if (is_batched(largest_batched) && m_ == n_) {
      check(call_.getrfBatched(handles_.blas, n_, pointers_to(*a_), n_, at<int>(*swaps), info(), count_),
            "factor");
    } else {
      reserve(call_.getrf_bufferSize, m_, n_, at(*a_), m_);
      for (int i = 0; i < count_; ++i)
        check(call_.getrf(solver(), m_, n_, at(*a_, i), m_, work_, at<int>(*swaps, i), info(i)), "factor");
    }
    return {a_, swaps};
  }

  Arrays qr() {
    const int steps = std::min(m_, n_);
    const auto width = static_cast<int>(problem_.results[0].shape[-1]);
    const ArrayRef factors = engine_.allocate({concat_shapes(batch_shape_, steps), a_->dtype()},
                                              row_major(batch_shape_.rank() + 1));
    reserve(call_.geqrf_bufferSize, m_, n_, at(*a_), m_);
    for (int i = 0; i < count_; ++i)
      check(call_.geqrf(solver(), m_, n_, at(*a_, i), m_, at(*factors, i), work_, room_, info(i)), "factor");

    const ArrayRef q = matrices(m_, width);
    engine_.copy(*corner(*a_, m_, steps), *corner(*q, m_, steps));
    reserve(call_.orgqr_bufferSize, m_, width, steps, at(*q), m_, at(*factors));
    for (int i = 0; i < count_; ++i)
      check(call_.orgqr(solver(), m_, width, steps, at(*q, i), m_, at(*factors, i), work_, room_, info(i)),
            "form q");
    return {q, corner(*a_, width, n_)};
  }

  Arrays eigh() {
    constexpr auto lower = CUBLAS_FILL_MODE_LOWER;
    const ArrayRef values = result(0);
    if (is_batched(largest_jacobi)) {
      check(call_.syevjBatched_bufferSize(solver(), mode(), lower, n_, at(*a_), n_, at(*values), &room_,
                                          handles_.eigh_settings, count_),
            "size its workspace");
      check(call_.syevjBatched(solver(), mode(), lower, n_, at(*a_), n_, at(*values), workspace(), room_,
                               info(), handles_.eigh_settings, count_),
            "diagonalize");
    } else {
      reserve(call_.syevd_bufferSize, mode(), lower, n_, at(*a_), n_, at(*values));
      for (int i = 0; i < count_; ++i)
        check(call_.syevd(solver(), mode(), lower, n_, at(*a_, i), n_, at(*values, i), work_, room_, info(i)),
              "diagonalize");
    }
    return has_vectors() ? Arrays{values, a_} : Arrays{values};
  }

  /// The matrices are square or tall. Jacobi's rotations lose orthogonality in large ones, which take QR
  /// iterations.
  Arrays svd() {
    const std::int64_t width = has_vectors() ? problem_.results[1].shape[-1] : 0;
    const ArrayRef values = result(0);
    const bool is_together = is_batched(largest_jacobi);
    const ArrayRef u = matrices(m_, is_together ? m_ : std::max<std::int64_t>(width, 1));
    ArrayRef vh = matrices(n_, n_);
    if (is_together) {
      auto* const settings = handles_.svd_settings;
      check(call_.gesvdjBatched_bufferSize(solver(), mode(), m_, n_, at(*a_), m_, at(*values), at(*u), m_,
                                           at(*vh), n_, &room_, settings, count_),
            "size its workspace");
      check(call_.gesvdjBatched(solver(), mode(), m_, n_, at(*a_), m_, at(*values), at(*u), m_, at(*vh), n_,
                                workspace(), room_, info(), settings, count_),
            "decompose");
      vh = view_of(*vh, vh->layout().permuted(column_major()));
    } else {
      const signed char job = width == 0 ? 'N' : width == m_ ? 'A' : 'S';
      reserve(call_.gesvd_bufferSize, m_, n_);
      for (int i = 0; i < count_; ++i) {
        check(call_.gesvd(solver(), job, job, m_, n_, at(*a_, i), m_, at(*values, i), at(*u, i), m_,
                          at(*vh, i), n_, work_, room_, nullptr, info(i)),
              "decompose");
      }
    }
    return has_vectors() ? Arrays{values, corner(*u, m_, width), vh} : Arrays{values};
  }

  Arrays solve_triangular(const Array& b) {
    const ArrayRef x = copy_of(b);
    const auto columns = static_cast<int>(b.shape()[-1]);
    const auto fill = problem_.is_upper ? CUBLAS_FILL_MODE_UPPER : CUBLAS_FILL_MODE_LOWER;
    const auto diagonal = problem_.has_unit_diagonal ? CUBLAS_DIAG_UNIT : CUBLAS_DIAG_NON_UNIT;
    const T one = 1;
    if (is_batched(largest_batched)) {
      T** const triangles = pointers_to(*a_);
      check(call_.trsmBatched(handles_.blas, CUBLAS_SIDE_LEFT, fill, CUBLAS_OP_N, diagonal, n_, columns, &one,
                              triangles, n_, pointers_to(*x), n_, count_),
            "substitute");
    } else {
      for (int i = 0; i < count_; ++i)
        check(call_.trsm_v2(handles_.blas, CUBLAS_SIDE_LEFT, fill, CUBLAS_OP_N, diagonal, n_, columns, &one,
                            at(*a_, i), n_, at(*x, i), n_),
              "substitute");
    }
    return {x};
  }

  cusolverDnHandle_t solver() const { return handles_.solver; }
  bool is_batched(int largest) const { return count_ > 1 && std::max(m_, n_) <= largest; }
  bool has_vectors() const { return problem_.results.size() > 1; }
  cusolverEigMode_t mode() const {
    return has_vectors() ? CUSOLVER_EIG_MODE_VECTOR : CUSOLVER_EIG_MODE_NOVECTOR;
  }

  AxisOrder column_major() const {
    AxisOrder order = row_major(batch_shape_.rank() + 2);
    std::swap(order[-2], order[-1]);
    return order;
  }

  ArrayRef matrices(std::int64_t rows, std::int64_t columns) const {
    return engine_.allocate({concat_shapes(batch_shape_, {rows, columns}), dtype_of<T>}, column_major());
  }

  ArrayRef copy_of(const Array& given) const {
    ArrayRef copy = matrices(given.shape()[-2], given.shape()[-1]);
    engine_.copy(given, *copy);
    return copy;
  }

  ArrayRef corner(const Array& whole, std::int64_t rows, std::int64_t columns) const {
    const int axis = batch_shape_.rank();
    return view_of(whole, whole.layout().sliced(axis, 0, rows, 1).sliced(axis + 1, 0, columns, 1));
  }

  ArrayRef result(std::size_t position) const {
    const TensorSpec& spec = problem_.results[position];
    return engine_.allocate(spec, row_major(spec.shape.rank()));
  }

  /// The elements of one sample of a dense array.
  template <class Element = T>
  Element* at(const Array& array, int sample = 0) const {
    return reinterpret_cast<Element*>(array.data()) + array.shape().numel() / count_ * sample;
  }
  int* info(int sample = 0) const { return at<int>(*info_, sample); }

  /// The address of each sample, on the device.
  T** pointers_to(const Array& array) {
    const ops::Arange addresses{count_, DType::i64, reinterpret_cast<std::intptr_t>(array.data()),
                                array.spec().bytes() / count_};
    return reinterpret_cast<T**>(
        kept_.emplace_back(run_op(engine_, {addresses, {{{count_}, DType::i64}}}, {})[0]->buffer())
            ->address());
  }

  /// Allocates the workspace that `query` asks for.
  void reserve(const auto& query, const auto&... arguments) {
    check(query(solver(), arguments..., &room_), "size its workspace");
    workspace();
  }
  T* workspace() {
    return work_ = reinterpret_cast<T*>(
               kept_.emplace_back(engine_.allocate(sizeof(T) * std::max(room_, 1)))->address());
  }

  runtime::Engine& engine_;
  const Routines<T>& call_;
  const SolverHandles& handles_;
  const runtime::MatrixProblem& problem_;
  Shape batch_shape_;
  int count_;
  int m_;
  int n_;
  ArrayRef a_;
  ArrayRef info_;
  SmallVector<Ref<runtime::Allocation>, 2> kept_;
  T* work_ = nullptr;
  int room_ = 0;
};

}  // namespace

Arrays factorize(runtime::Engine& engine, const runtime::MatrixProblem& problem,
                 std::span<const ArrayRef> inputs) {
  const PrimaryContext* const context = context_of(engine.driver());
  // The routines count in 32 bits.
  const auto is_huge = [](const ArrayRef& input) {
    return input->shape().numel() > std::numeric_limits<int>::max();
  };
  if (context == nullptr || std::ranges::any_of(inputs, is_huge) || solver_api() == nullptr) return {};
  const SolverApi& api = *solver_api();

  // Several routines wait for the GPU, and the others may allocate.
  runtime::has_used_host = true;
  // Kiln's own launches in between must not be held back behind the library's.
  const runtime::LaunchGate::Pause in_order(context->gate());
  const PrimaryContext::Scope scope(*context);
  SolverHandles& handles = SolverHandles::of(*context);
  const std::scoped_lock lock(handles.mutex);
  check(api.cusolverDnSetStream(handles.solver, context->stream()), "take a stream");
  check(api.cublasSetStream(handles.blas, context->stream()), "take a stream");
  if (inputs[0]->dtype() == DType::f64)
    return Solver(engine, api.doubles, handles, problem, *inputs[0]).run(inputs);
  return Solver(engine, api.floats, handles, problem, *inputs[0]).run(inputs);
}

}  // namespace kiln::detail::cuda
