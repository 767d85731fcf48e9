#pragma once

// The functions of NumPy and PyTorch that are compositions of those in kiln/tensor.

#include "kiln/array/arranging.hpp"
#include "kiln/array/complex.hpp"
#include "kiln/array/distances.hpp"
#include "kiln/array/numbers.hpp"
#include "kiln/array/placing.hpp"
#include "kiln/array/products.hpp"
#include "kiln/array/searching.hpp"
#include "kiln/array/special.hpp"
#include "kiln/array/statistics.hpp"
