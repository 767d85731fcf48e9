#pragma once

// Fourier transforms of any length, with gradients, in the target `kiln::kiln`.

#include "kiln/array/complex.hpp"
#include "kiln/fft/stft.hpp"
#include "kiln/fft/transforms.hpp"
