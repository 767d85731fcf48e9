#pragma once

// Tensors in files and in other libraries. A save is atomic: if it fails or is killed, the previous file is
// whole.

#include "kiln/core/error.hpp"
#include "kiln/io/checkpoint.hpp"
#include "kiln/io/dlpack.hpp"
#include "kiln/io/numpy.hpp"
#include "kiln/io/onnx.hpp"
#include "kiln/io/pytorch.hpp"
#include "kiln/io/safetensors.hpp"
