// The programs of the README and the tutorial, which must learn what they say.
#include <kiln/kiln.hpp>

#include "includes.inc"

namespace readme {
// Only the real `main` may end without a result, so this one gets a return type that needs none.
#define main() \
  unused();    \
  void run()
#include "README_1.inc"
#undef main
}  // namespace readme

#include "tutorial_1.inc"

int main() try {
  readme::run();
#include "tutorial_2.inc"
#include "tutorial_3.inc"
#include "tutorial_4.inc"
#include "tutorial_5.inc"
#include "tutorial_6.inc"
  return share_right > 0.97 && all(restored(points) == model(points)).item<bool>() ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
