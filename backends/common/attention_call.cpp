#include "common/attention_call.hpp"

#include <bit>
#include <cmath>

#include "core/shape_math.hpp"

namespace kiln::detail::common {
namespace {

/// Whether query, key and value are slices of one array [N, L, H + 2 G, E], as a packed projection gives.
bool are_packed(const Array& query, const Array& key, const Array& value) {
  const Shape& shape = query.shape();
  const Layout all = Layout::dense(with_size(shape, 1, shape[1] + 2 * key.shape()[1]), {0, 2, 1, 3});
  std::int64_t first = 0;
  for (const Array* part : {&query, &key, &value}) {
    Layout expected = all.sliced(1, first, part->shape()[1], 1);
    expected.offset += query.layout().offset;
    if (part->buffer() != query.buffer() || !part->layout().same_as(expected)) return false;
    first += part->shape()[1];
  }
  return true;
}

std::byte* address_of(const ArrayRef& array) { return array ? array->data() : nullptr; }

std::int64_t stride_of(const ArrayRef& array, int axis, bool in_bytes) {
  return array ? array->strides()[axis] * static_cast<std::int64_t>(in_bytes ? size_of(array->dtype()) : 1)
               : 0;
}

}  // namespace

AxisOrder heads_as_in(const Array& array) {
  return array.strides()[1] < array.strides()[2] ? AxisOrder{0, 2, 1, 3} : row_major(4);
}

ArrayRef with_contiguous_features(Engine& engine, const ArrayRef& array, DType dtype) {
  const bool fits = array->dtype() == dtype && (array->strides()[3] == 1 || array->shape()[3] == 1);
  return fits ? array : engine.densify(array, heads_as_in(*array), dtype);
}

int access_bytes_of(std::initializer_list<const Array*> arrays) {
  std::uint64_t bits = 16;
  for (const Array* array : arrays) {
    if (array == nullptr) continue;
    const auto& [shape, strides, offset] = array->layout();
    const std::size_t element = size_of(array->dtype());
    bits |= std::bit_cast<std::uintptr_t>(array->data()) | shape[3] * element;
    for (int axis = 0; axis < 3; ++axis) bits |= shape[axis] > 1 ? strides[axis] * element : 0;
  }
  return 1 << std::countr_zero(bits);
}

const ops::Attention* attention_in(const ops::Composite& op) {
  const auto* const backward = std::get_if<ops::AttentionGrad>(&op);
  return backward != nullptr && !backward->is_of_mask ? &backward->attention
                                                      : std::get_if<ops::Attention>(&op);
}

AttentionCall::AttentionCall(Engine& engine, const ops::Call& call, std::span<const ArrayRef> inputs,
                             DType dtype)
    : op(*attention_in(std::get<ops::Composite>(call.op))),
      batch(inputs[0]->shape()[0]),
      heads(inputs[0]->shape()[1]),
      key_heads(inputs[1]->shape()[1]),
      queries(inputs[0]->shape()[2]),
      keys(inputs[1]->shape()[2]),
      diagonal(op.diagonal.value_or(keys)),
      drop_threshold(static_cast<std::uint32_t>(std::ceil(std::ldexp(static_cast<float>(op.dropout), 24)))) {
  const auto readable = [&](const ArrayRef& array) { return with_contiguous_features(engine, array, dtype); };
  const auto like = [&](const ArrayRef& array, const Shape& shape) {
    return engine.allocate({shape, dtype}, heads_as_in(*array));
  };
  query = readable(inputs[0]);
  key = readable(inputs[1]);
  value = readable(inputs[2]);
  if (op.has_mask) mask = view_of(*inputs[3], inputs[3]->layout().expanded({batch, heads, queries, keys}));
  const auto count = static_cast<std::size_t>(op.input_count());
  if (op.dropout > 0) {
    seed = inputs[count - 2];
    offset = inputs[count - 1];
  }
  if (inputs.size() == count) {
    result = like(query, call.results[0].shape);
    peak = engine.allocate(call.results[1], row_major(4));
    log_total = engine.allocate(call.results[2], row_major(4));
    return;
  }
  result = readable(inputs[count]);
  peak = engine.densify(inputs[count + 1], row_major(4), compute_type(dtype));
  log_total = engine.densify(inputs[count + 2], row_major(4), compute_type(dtype));
  gradient = readable(inputs[count + 3]);
  if (are_packed(*query, *key, *value)) {
    // Packing the gradients alike makes their concatenation for the projection's gradient a view.
    const ArrayRef all =
        engine.allocate({with_size(query->shape(), 1, heads + 2 * key_heads), dtype}, {0, 2, 1, 3});
    query_grad = view_of(*all, all->layout().sliced(1, 0, heads, 1));
    key_grad = view_of(*all, all->layout().sliced(1, heads, key_heads, 1));
    value_grad = view_of(*all, all->layout().sliced(1, heads + key_heads, key_heads, 1));
    return;
  }
  query_grad = like(query, query->shape());
  key_grad = like(key, key->shape());
  value_grad = like(value, value->shape());
}

Arrays AttentionCall::finish(Engine& engine, const ops::Call& call) const {
  Arrays results = is_backward() ? Arrays{query_grad, key_grad, value_grad} : Arrays{result, peak, log_total};
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (results[i]->dtype() != call.results[i].dtype)
      results[i] = engine.densify(results[i], results[i]->layout().order(), call.results[i].dtype);
  }
  return results;
}

RowView RowView::of(const ArrayRef& array, bool in_bytes) {
  return {address_of(array),
          {stride_of(array, 0, in_bytes), stride_of(array, 1, in_bytes), stride_of(array, 2, in_bytes)}};
}

template <class Real>
AttentionParameters<Real>::AttentionParameters(const AttentionCall& a, const ArrayRef& row_summaries,
                                               bool strides_in_bytes)
    : query(RowView::of(a.query, strides_in_bytes)),
      key(RowView::of(a.key, strides_in_bytes)),
      value(RowView::of(a.value, strides_in_bytes)),
      result(RowView::of(a.result, strides_in_bytes)),
      gradient(RowView::of(a.gradient, strides_in_bytes)),
      query_grad(RowView::of(a.query_grad, strides_in_bytes)),
      key_grad(RowView::of(a.key_grad, strides_in_bytes)),
      value_grad(RowView::of(a.value_grad, strides_in_bytes)),
      mask(RowView::of(a.mask, strides_in_bytes)),
      mask_column_stride(stride_of(a.mask, 3, strides_in_bytes)),
      peaks(a.peak->data()),
      log_totals(a.log_total->data()),
      summaries(address_of(row_summaries)),
      seed(address_of(a.seed)),
      offset(address_of(a.offset)),
      scale(static_cast<Real>(a.op.scale)),
      factor_of_kept(static_cast<Real>(a.op.factor_of_kept())),
      heads(static_cast<int>(a.heads)),
      key_heads(static_cast<int>(a.key_heads)),
      queries(static_cast<int>(a.queries)),
      keys(static_cast<int>(a.keys)),
      diagonal(static_cast<int>(a.diagonal)),
      drop_threshold(a.drop_threshold) {}

template struct AttentionParameters<float>;
template struct AttentionParameters<double>;

}  // namespace kiln::detail::common
