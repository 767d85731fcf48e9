#include "kiln/tensor/tensor.hpp"

#include "core/fail.hpp"
#include "kiln/tensor/creation.hpp"

namespace kiln::detail {

void require_one_element(const AnyTensor& tensor) {
  if (tensor.shape().numel() != 1)
    fail("item: expected a tensor with one element, got shape {}", tensor.shape());
}

void refuse_ragged_lists(std::size_t expected, std::size_t got) {
  fail("tensor: lists at one depth must be equally long, got {} and {} items", expected, got);
}

std::string describe(const AnyTensor& tensor, bool requires_grad) {
  std::string text = "tensor(";
  text += format_elements(download(tensor), text.size());
  if (tensor.shape().numel() == 0 || tensor.shape().numel() > most_elements_in_full) {
    text += fmt::format(", shape={}", tensor.shape());
  }
  return text + fmt::format(", dtype={}, device={}{}{})", tensor.dtype(), tensor.executor().name(),
                            tensor.is_quantized() ? ", quantized" : "",
                            requires_grad ? ", requires_grad" : "");
}

}  // namespace kiln::detail
