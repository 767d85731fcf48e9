#pragma once

// Tensors, gradients, modules and optimizers on the run-time default backend. A backend that is named at
// compile time has a header of its own: kiln/cpu.hpp, kiln/cuda.hpp.

#include "kiln/autodiff/autodiff.hpp"
#include "kiln/core/error.hpp"
#include "kiln/data/idx.hpp"
#include "kiln/dispatch/dispatch.hpp"
#include "kiln/nn/conv.hpp"
#include "kiln/nn/linear.hpp"
#include "kiln/nn/module.hpp"
#include "kiln/optim/adamw.hpp"
#include "kiln/optim/sgd.hpp"
#include "kiln/runtime/settings.hpp"
#include "kiln/tensor/cell.hpp"
#include "kiln/tensor/creation.hpp"
#include "kiln/tensor/device.hpp"
#include "kiln/tensor/elementwise.hpp"
#include "kiln/tensor/indexing.hpp"
#include "kiln/tensor/losses.hpp"
#include "kiln/tensor/matmul.hpp"
#include "kiln/tensor/random.hpp"
#include "kiln/tensor/reductions.hpp"
#include "kiln/tensor/tensor.hpp"
#include "kiln/tensor/windows.hpp"
#include "kiln/train/progress_bar.hpp"
