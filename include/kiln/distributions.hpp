#pragma once

// Probability distributions with PyTorch's names and results. They need the target `kiln::kiln`.

#include "kiln/distributions/families.hpp"
