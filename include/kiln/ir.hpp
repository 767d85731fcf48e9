#pragma once

// The kernel language: write a kernel once, launch it on any device, and have its gradient derived.

#include "kiln/ir/builder.hpp"
#include "kiln/ir/grad.hpp"
#include "kiln/ir/math.hpp"
#include "kiln/tensor/launch.hpp"
