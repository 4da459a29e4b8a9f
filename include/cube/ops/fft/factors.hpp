// Splits the length of a transform into the lengths of its passes, and those into the radices of their stages.
#pragma once

#include <algorithm>
#include <cube/ops/common/layout.hpp>
#include <functional>
#include <vector>

namespace cube::ops::detail::fourier {

using Factors = std::vector<u64>;

/// A butterfly of a prime radix takes quadratic time, and must fit in registers.
inline constexpr u64 max_prime_radix = 31;

/// The prime factors of `n` that can be radices, from the largest down.
inline Factors small_primes(u64 n) {
  Factors primes;
  for (u64 prime = 2; prime <= max_prime_radix; ++prime) {
    for (; n % prime == 0; n /= prime) primes.push_back(prime);
  }
  std::ranges::reverse(primes);
  return primes;
}

/// Whether `n` has no other prime factors.
inline bool is_smooth(u64 n) { return element_count(small_primes(n)) == n; }

/// A smooth `n` as a product of few factors of similar size, from the largest down. Only a prime may exceed `limit`.
inline Factors balanced_factors(u64 n, u64 limit) {
  const Factors primes = small_primes(n);
  for (std::size_t count = 1;; ++count) {
    Factors factors(count, 1);
    bool fits = true;
    for (const u64 prime : primes) {
      u64& smallest = *std::ranges::min_element(factors);
      fits &= smallest == 1 || smallest * prime <= limit;
      smallest *= prime;
    }
    std::ranges::sort(factors, std::greater());
    if (fits) return factors;
  }
}

}  // namespace cube::ops::detail::fourier
