// Starts a thread of cube's own, to which none of the program's signals go.
#pragma once

#include <pthread.h>

#include <csignal>
#include <cube/support/scope_exit.hpp>
#include <thread>

namespace cube::detail {

template <class Body>
std::thread start_quiet_thread(const Body& body) {
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const ScopeExit restore([&] { pthread_sigmask(SIG_SETMASK, &before, nullptr); });
  return std::thread(body);
}

}  // namespace cube::detail
