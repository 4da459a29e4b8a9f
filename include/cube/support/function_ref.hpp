// A reference to something callable, so that a plain function can take a lambda.
#pragma once

namespace cube::detail {

/// It does not own the callable, so it belongs in an argument list.
template <class... A>
class FunctionRef {
 public:
  template <class F>
  FunctionRef(const F& callable)
      : callable_(&callable), call_([](const void* f, A... arguments) { (*static_cast<const F*>(f))(arguments...); }) {}

  void operator()(A... arguments) const { call_(callable_, arguments...); }

 private:
  const void* callable_;
  void (*call_)(const void*, A...);
};

}  // namespace cube::detail
