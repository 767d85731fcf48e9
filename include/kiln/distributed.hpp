#pragma once

// Data-parallel training. Only init.hpp needs the target kiln::distributed, and with it MPI.

#include "kiln/distributed/checkpoint.hpp"
#include "kiln/distributed/collectives.hpp"
#include "kiln/distributed/init.hpp"
#include "kiln/distributed/leaves.hpp"
#include "kiln/distributed/world.hpp"
#include "kiln/kiln.hpp"
