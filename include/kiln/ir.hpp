#pragma once

// The kernel language: write a kernel once, launch it on any device, and have its gradient derived.

#include "kiln/kernel/builder.hpp"
#include "kiln/kernel/grad.hpp"
#include "kiln/kernel/math.hpp"
#include "kiln/tensor/launch.hpp"
