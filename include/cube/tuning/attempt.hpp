// Finds out which candidates can take the arguments of one call, without running any.
#pragma once

#include <cube/runtime/device.hpp>
#include <cube/tuning/arguments.hpp>
#include <string>
#include <vector>

namespace cube::detail::tuning {

/// Calls a candidate with the caller's arguments, or with these copies of their buffers unless that is null.
using Invoke = FunctionRef<void(std::size_t, const Stream&, const Storage*)>;

/// One call of a tuner, and the candidates that have turned it down so far.
class Attempt {
 public:
  Attempt(const std::string& tuner, const std::vector<std::string>& names, const Stream& stream, Arguments arguments,
          Invoke invoke)
      : tuner(tuner), names(names), stream(stream), arguments(arguments), invoke(invoke), reasons(names.size()) {}

  bool is_refused_by(std::size_t candidate) const { return !reasons[candidate].empty(); }

  /// Does `work` on behalf of a candidate, and gives whether it could. An error that says that the candidate does not
  /// suit these arguments or this device is noted. Any other is a mistake, which skipping the candidate would hide.
  bool tries(std::size_t candidate, FunctionRef<void()> work) {
    const auto refuse = [&](const Error& error) {
      reasons[candidate] = *error.what() != '\0' ? error.what() : "it gave no reason";
    };
    const auto blame = [&](const Error& error) {
      return text({prefix(), "while trying ", quote(names[candidate]), ": ", error.what()});
    };
    try {
      work();
      return true;
    } catch (const LaunchError& error) {
      refuse(error);
    } catch (const Unsupported& error) {
      refuse(error);
    } catch (const CompileError& error) {
      refuse(error);
    } catch (const OutOfMemory& error) {
      refuse(error);
      lacked_memory = true;
    } catch (const BoundsError& error) {
      throw BoundsError(blame(error));
    } catch (const AssertionError& error) {
      throw AssertionError(blame(error));
    } catch (const CheckError& error) {
      throw CheckError(blame(error));
    }
    return false;
  }

  /// Plans and compiles all of a candidate's launches, so that it is known to get to its end before it begins.
  bool fits(std::size_t candidate) {
    const auto rehearse = [&](const Stream& rehearsal) { invoke(candidate, rehearsal, nullptr); };
    return !is_refused_by(candidate) && tries(candidate, [&] { stream.device().precompile(rehearse); });
  }

  /// Shows the candidates to a stream that only compiles. One that then fails to compile spoils nothing for the others.
  void offer_all(const Stream& rehearsal) {
    seam::precompile_optionally(*HostAccess::contents(rehearsal), [&] {
      for (std::size_t i = 0; i < names.size(); ++i) {
        if (!is_refused_by(i)) tries(i, [&] { invoke(i, rehearsal, nullptr); });
      }
    });
  }

  /// The first, in the order in which they were given, that `passes`. Otherwise the error tells why each does not.
  template <class Passes>
  std::size_t first_that(const Passes& passes) const {
    for (std::size_t i = 0; i < names.size(); ++i) {
      if (passes(i)) return i;
    }
    refuse();
  }

  [[noreturn]] void refuse() const {
    std::string message = text({prefix(), "no candidate can run on ", stream.device().name(), " for ",
                                key_of(arguments), ". Add one that takes these arguments"});
    for (std::size_t i = 0; i < names.size(); ++i) append(message, {"\n", quote(names[i]), ": ", reasons[i]});
    if (lacked_memory) throw OutOfMemory(message);
    throw LaunchError(message);
  }

  std::string prefix() const { return text({"tuner ", quote(tuner), ": "}); }

  const std::string& tuner;
  const std::vector<std::string>& names;
  const Stream& stream;
  const Arguments arguments;
  const Invoke invoke;

  std::vector<std::string> reasons;  ///< by candidate; empty unless it has refused
  bool lacked_memory = false;        ///< If so, another process may well come to another choice.
};

}  // namespace cube::detail::tuning
