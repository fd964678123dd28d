// Prints the float32 operations a second of one core that does nothing but multiply-adds.

#include <cstdio>

#include "measure.hpp"

int main() {
  std::printf("%.0f\n", benchmark::measure_peak_flops());
}
