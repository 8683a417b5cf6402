// Stands in for <cpuid.h>, and shows dispatch.cpp a processor that has every feature.
#pragma once

#define __builtin_cpu_supports(feature) true

inline int __get_cpuid_count(unsigned, unsigned, unsigned* a, unsigned* b, unsigned* c,
                             unsigned* d) {
  *a = *b = *c = *d = ~0u;
  return 1;
}
