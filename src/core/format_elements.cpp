#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/fail.hpp"
#include "kiln/core/host_data.hpp"
#include "kiln/core/layout.hpp"

namespace kiln::detail {
namespace {

constexpr std::int64_t edge_items = 3;
constexpr std::size_t line_width = 80;
/// Stands for the positions that are left out of an axis.
constexpr std::int64_t gap = -1;

class Printer {
 public:
  explicit Printer(const HostData& data) : data_(data), strides_(Layout::dense(data.spec.shape).strides) {
    std::vector<std::int64_t> shown;
    collect(0, 0, shown);
    choose_notation(shown);
    for (const std::int64_t position : shown) width_ = std::max(width_, element(position).size());
  }

  std::string print(int axis, std::int64_t offset, std::size_t indent) const {
    const int rank = data_.spec.shape.rank();
    if (axis == rank) return fmt::format("{:>{}}", element(offset), width_);

    const std::string new_line =
        std::string(std::max(rank - axis - 1, 1), '\n') + std::string(indent + 1, ' ');
    const std::size_t per_line =
        axis + 1 < rank ? 1 : std::max<std::size_t>((line_width - indent) / (width_ + 2), 1);
    std::string text = "[";
    std::size_t count = 0;
    for (const std::int64_t i : positions(axis)) {
      if (count > 0) text += count % per_line == 0 ? "," + new_line : ", ";
      text += i == gap ? "..." : print(axis + 1, offset + i * strides_[axis], indent + 1);
      ++count;
    }
    return text + "]";
  }

 private:
  std::vector<std::int64_t> positions(int axis) const {
    const std::int64_t size = data_.spec.shape[axis];
    const bool shortened = data_.spec.shape.numel() > most_elements_in_full && size > 2 * edge_items;
    std::vector<std::int64_t> shown;
    for (std::int64_t i = 0; i < size; ++i) {
      if (shortened && i == edge_items) {
        shown.push_back(gap);
        i = size - edge_items;
      }
      shown.push_back(i);
    }
    return shown;
  }

  void collect(int axis, std::int64_t offset, std::vector<std::int64_t>& shown) const {
    if (axis == data_.spec.shape.rank()) return shown.push_back(offset);
    for (const std::int64_t i : positions(axis)) {
      if (i != gap) collect(axis + 1, offset + i * strides_[axis], shown);
    }
  }

  template <class T>
  T read(std::int64_t position, int part = 0) const {
    const DType dtype = real_type(data_.spec.dtype);
    const std::size_t start = position * size_of(data_.spec.dtype) + part * size_of(dtype);
    T value{};
    convert_elements(dtype, std::span(data_.bytes).subspan(start, size_of(dtype)), dtype_of<T>,
                     std::as_writable_bytes(std::span(&value, 1)));
    return value;
  }

  /// All elements share one notation, so that columns line up.
  void choose_notation(const std::vector<std::int64_t>& shown) {
    bool extreme = false;
    bool whole = true;
    for (const std::int64_t position : shown) {
      for (int part = 0; part < (is_complex(data_.spec.dtype) ? 2 : 1); ++part) {
        const double size = std::fabs(read<double>(position, part));
        if (!std::isfinite(size) || size == 0) continue;
        extreme = extreme || size >= 1e8 || size < 1e-4;
        whole = whole && size == std::floor(size);
      }
    }
    if (extreme) {
      notation_ = "{:.4e}";
    } else if (whole) {
      notation_ = "{:.0f}.";
    }
  }

  std::string element(std::int64_t position) const {
    if (data_.spec.dtype == DType::boolean) return read<bool>(position) ? "true" : "false";
    if (is_floating(data_.spec.dtype)) return real(read<double>(position));
    if (!is_complex(data_.spec.dtype)) return std::to_string(read<std::int64_t>(position));
    const std::string imaginary = real(read<double>(position, 1));
    return real(read<double>(position)) + (imaginary.starts_with('-') ? "" : "+") + imaginary + "i";
  }

  std::string real(double value) const {
    if (std::isnan(value)) return "nan";
    return fmt::format(fmt::runtime(std::isinf(value) ? "{}" : notation_), value);
  }

  const HostData& data_;
  Strides strides_;
  const char* notation_ = "{:.4f}";
  std::size_t width_ = 0;
};

}  // namespace

std::string format_elements(const HostData& data, std::size_t indent) {
  return data.spec.shape.numel() == 0 ? "[]" : Printer(data).print(0, 0, indent);
}

}  // namespace kiln::detail
