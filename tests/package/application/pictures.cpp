// An application that loads an image, and links only a backend.

#include <fstream>
#include <iostream>
#include <kiln/cpu.hpp>
#include <kiln/data/images.hpp>

int main() try {
  std::ofstream("grey.pgm") << "P5 1 1 255\nA";
  return kiln::load_image<kiln::Cpu>("grey.pgm").to_vector<int>() == std::vector(3, int{'A'}) ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
