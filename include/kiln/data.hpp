#pragma once

// Datasets, and the loader that makes batches of them.

#include "kiln/core/error.hpp"
#include "kiln/data/datasets.hpp"
#include "kiln/data/idx.hpp"
#include "kiln/data/images.hpp"
#include "kiln/data/loader.hpp"
#include "kiln/data/text.hpp"
