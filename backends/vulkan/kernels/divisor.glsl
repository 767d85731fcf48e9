// Mirrors core/divisor.hpp.
struct Divisor {
  int value;
  uint multiplier;
};

// Divides a number below 2^31 by `base` in place, and returns the remainder.
int take_digit(inout int number, Divisor base) {
  uint high, low;
  umulExtended(uint(number), base.multiplier, high, low);
  const int quotient = int((high + uint(number)) >> (findMSB(base.value - 1) + 1));
  const int digit = number - quotient * base.value;
  number = quotient;
  return digit;
}
