// An application of the component `distributed`. Without a launcher it is a world of one.

#include <kiln/distributed.hpp>
#include <kiln/kiln.hpp>

int main() try {
  const kiln::distributed::World world = kiln::distributed::init();
  return all_reduce(world, kiln::tensor(2)).item<int>() == 2 * world.size() ? 0 : 1;
} catch (const std::exception&) {
  return 1;
}
