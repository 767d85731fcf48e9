#pragma once

// All the functions that work element by element.

#include "kiln/tensor/activations.hpp"
#include "kiln/tensor/arithmetic.hpp"
#include "kiln/tensor/math.hpp"
#include "kiln/tensor/operators.hpp"
