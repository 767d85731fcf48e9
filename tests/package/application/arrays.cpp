// An application that uses an npz file, and links only a backend.

#include <iostream>
#include <kiln/cpu.hpp>
#include <kiln/io/numpy.hpp>

int main() try {
  kiln::io::save_npz<kiln::Cpu>("arrays.npz", {{"seven", kiln::tensor<kiln::Cpu>(7)}});
  return kiln::io::load_npz<kiln::Cpu>("arrays.npz").at("seven").item<int>() == 7 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
