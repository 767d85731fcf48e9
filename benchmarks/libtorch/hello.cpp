// The least that a LibTorch program does, for its compile time.

#include <torch/torch.h>

#include <iostream>

int main() { std::cout << torch::rand({2, 3}) << '\n'; }
