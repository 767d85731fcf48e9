#pragma once

// A ready-made training loop, and its parts for a loop of your own.

#include "kiln/platform/interrupt.hpp"
#include "kiln/train/history.hpp"
#include "kiln/train/metrics.hpp"
#include "kiln/train/progress_bar.hpp"
#include "kiln/train/trainer.hpp"
