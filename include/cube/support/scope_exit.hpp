// Runs a function at the end of a scope, as std::experimental::scope_exit does.
#pragma once

#include <utility>

namespace cube::detail {

template <class F>
class ScopeExit {
 public:
  explicit ScopeExit(F function) : function_(std::move(function)) {}
  ScopeExit(const ScopeExit&) = delete;
  ScopeExit& operator=(const ScopeExit&) = delete;
  ~ScopeExit() { function_(); }

 private:
  F function_;
};

}  // namespace cube::detail
