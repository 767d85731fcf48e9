#pragma once

#include <stdexcept>

namespace kiln {

/// What Kiln throws. The message names the operation, what it expected and what it got.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A device could not supply the memory that an operation needs. Smaller work can still run.
class OutOfMemory : public Error {
 public:
  using Error::Error;
};

}  // namespace kiln
