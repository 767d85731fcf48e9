#pragma once

#include <cstdint>
#include <kiln/kiln.hpp>
#include <string>

// A picture is f32 [height, width, 3], from 0 to 1.

/// A PNG, JPEG, BMP or PPM file, shrunk so that no side is above `size`.
kiln::Tensor<> read_picture(const std::string& path, std::int64_t size);

void write_png(const std::string& path, const kiln::Tensor<>& picture);

/// A picture that needs no file: a Julia set.
kiln::Tensor<> julia_set(std::int64_t size);
