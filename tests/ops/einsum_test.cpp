#include <cctype>
#include <string>

#include "support/cases.hpp"
#include "support/checks.hpp"
#include "support/devices.hpp"

namespace kiln::test {
namespace {

KILN_DEVICE_SUITE(Einsum);

using T = Tensor<>;

/// `spelled` is the equation with letters for its ellipses, and with its result.
Case case_of(const std::string& equation, const std::vector<Shape>& shapes, std::string spelled = "") {
  if (spelled.empty()) spelled = equation;
  std::vector<std::string> terms(1);
  for (const char letter : spelled) {
    if (letter == ',' || letter == '>') terms.emplace_back();
    if (std::isalpha(letter) != 0) terms.back() += letter;
  }
  std::string letters;
  Shape space;
  std::vector<Input> inputs;
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    inputs.push_back({shapes[i], -1, 1});
    for (int axis = 0; axis < shapes[i].rank(); ++axis) {
      if (letters.find(terms[i][axis]) == std::string::npos) {
        letters += terms[i][axis];
        space.push_back(1);
      }
      if (shapes[i][axis] != 1) space[static_cast<int>(letters.find(terms[i][axis]))] = shapes[i][axis];
    }
  }
  const auto pick = [letters](const Index& at, const std::string& term) {
    Index index;
    for (const char letter : term) index.push_back(at[static_cast<int>(letters.find(letter))]);
    return index;
  };
  const auto reference = [=](const Arrays& x) {
    Array result = Array::filled(pick(space, terms.back()));
    for (const Index& at : Indices(space)) {
      double product = 1;
      for (std::size_t i = 0; i < x.size(); ++i) product *= x[i][pick(at, terms[i])];
      result[pick(at, terms.back())] += product;
    }
    return result;
  };
  return {equation, inputs, [equation](Operands& x) { return einsum(equation, std::move(x.tensors)); },
          reference, Takes::numbers};
}

TEST_P(Einsum, Equations) {
  Case outer_product = case_of("i,j->ij", {{3}, {4}});
  outer_product.op = [](Operands& x) { return outer(x[0], x[1]); };
  check(
      {outer_product,
       case_of("ij->ji", {{2, 3}}),
       case_of("ij->", {{2, 3}}),
       case_of("ii", {{3, 3}}, "ii->"),
       case_of("ijii->ji", {{3, 2, 3, 3}}),
       case_of("i,i", {{5}, {5}}, "i,i->"),
       case_of(",i->i", {{}, {3}}),
       case_of("ij,jk", {{2, 3}, {3, 4}}, "ij,jk->ik"),
       case_of("bA,c", {{2, 3}, {4}}, "bA,c->Abc"),
       case_of("bqhd, bkhd -> bhqk", {{2, 3, 2, 4}, {2, 5, 2, 4}}),
       case_of("ijk,il->j", {{2, 3, 4}, {2, 2}}),
       case_of("bi,oij,bj->bo", {{2, 3}, {4, 3, 2}, {2, 2}}),
       case_of("ij,ij->ij", {{2, 3}, {2, 3}}),
       case_of("ij,jk->ik", {{2, 1}, {3, 4}}),
       case_of("ij,jk->ik", {{2, 0}, {0, 4}}),
       case_of("...ij,...jk", {{2, 1, 2, 3}, {4, 3, 2}}, "abij,bjk->abik"),
       case_of("i...j->j...", {{2, 3, 4, 2}}, "iabj->jab"),
       case_of("i...->i", {{2, 3, 4}}, "iab->i"),
       case_of("ab,cd,bc,de,e->a", {{2, 3}, {4, 2}, {3, 4}, {2, 3}, {3}}),
       case_of("a,b,ab,c,bc,a,d,cd,b,ad->c", {{2}, {2}, {2, 2}, {3}, {2, 3}, {2}, {1}, {3, 1}, {2}, {2, 1}})},
      Effort::sample);
}

TEST(EinsumOnHost, TakesTheOrderWhoseProductsAreSmall) {
  const DeviceGuard guard(Device("cpu"));
  // From the left, the first product would have 2^40 elements.
  constexpr std::int64_t size = 1 << 20;
  const T x = ones({size});
  EXPECT_TRUE(agrees(einsum("i,j,j->i", {x, x, x}), x * size));
}

TEST_P(Einsum, BadEquationsAreRefused) {
  const T x = zeros({2, 3});
  EXPECT_ERROR("einsum: 'ij,jk' names 2 operands, got 1", einsum("ij,jk", {x}));
  EXPECT_ERROR("einsum: '' names 1 operands, got 0", einsum("", std::vector<T>()));
  EXPECT_ERROR("einsum: 'ijk' does not suit an operand of shape [2, 3]", einsum("ijk", {x}));
  EXPECT_ERROR("einsum: 'ijk...' does not suit", einsum("ijk...", {x}));
  EXPECT_ERROR("einsum: expected letters and at most one ellipsis in 'i1', got '1'", einsum("i1", {x}));
  EXPECT_ERROR("at most one ellipsis in '...i...'", einsum("...i...", {x}));
  EXPECT_ERROR("einsum: 'i' is repeated for axes of sizes 2 and 3", einsum("ii", {x}));
  EXPECT_ERROR("einsum: 'j' has sizes 3 and 2, which do not broadcast", einsum("ij,jk", {x, x}));
  EXPECT_ERROR("einsum: '...' has sizes 3 and 2", einsum("...,...", {x, zeros({2})}));
  EXPECT_ERROR("einsum: the result has 'k', which no operand has", einsum("ij->k", {x}));
  EXPECT_ERROR("einsum: the result has 'i' twice", einsum("ij->ii", {x}));
  EXPECT_ERROR("outer: expected two vectors, got [2, 3] and [2, 3]", outer(x, x));
}

}  // namespace
}  // namespace kiln::test
