// One call of a tuner: finds out which candidates accept its arguments, and why the others do not.
#pragma once

#include <cube/runtime/device.hpp>
#include <cube/support/function_ref.hpp>
#include <cube/tuning/arguments.hpp>
#include <cube/tuning/key.hpp>
#include <string>
#include <vector>

namespace cube::detail::tuning {

/// Calls a candidate on a stream, with the given copies of the buffers, or if those are null with the caller's own.
using Invoke = FunctionRef<void(std::size_t, const Stream&, const Storage*)>;

inline std::string message_prefix_for(const std::string& tuner) { return text({"tuner ", quote(tuner), ": "}); }

class TunerCall {
 public:
  TunerCall(const std::string& tuner, const std::vector<std::string>& names, const Stream& stream, Arguments arguments,
            Invoke invoke)
      : tuner(tuner), names(names), stream(stream), arguments(arguments), invoke(invoke), skip_reasons(names.size()) {}

  bool is_skipped(std::size_t candidate) const { return !skip_reasons[candidate].empty(); }

  /// Runs `work` for a candidate, and returns whether it succeeded. An error that means that the candidate does not
  /// suit the arguments or the device marks it as skipped. Any other error is a bug that skipping would hide, and is
  /// thrown.
  bool run_or_skip(std::size_t candidate, FunctionRef<void()> work) {
    const auto skip = [&](const Error& error) {
      skip_reasons[candidate] = *error.what() != '\0' ? error.what() : "it gave no reason";
    };
    const auto with_context = [&](const Error& error) {
      return text({prefix(), "while trying ", quote(names[candidate]), ": ", error.what()});
    };
    try {
      work();
      return true;
    } catch (const LaunchError& error) {
      skip(error);
    } catch (const Unsupported& error) {
      skip(error);
    } catch (const CompileError& error) {
      skip(error);
    } catch (const OutOfMemory& error) {
      skip(error);
      ran_out_of_memory = true;
    } catch (const BoundsError& error) {
      throw BoundsError(with_context(error));
    } catch (const AssertionError& error) {
      throw AssertionError(with_context(error));
    } catch (const CheckError& error) {
      throw CheckError(with_context(error));
    }
    return false;
  }

  /// A dry run: plans and compiles all of a candidate's launches, so that it will not fail after queuing some of them.
  bool can_run(std::size_t candidate) {
    const auto dry_run = [&](const Stream& compiling) { invoke(candidate, compiling, nullptr); };
    return !is_skipped(candidate) && run_or_skip(candidate, [&] { stream.device().precompile(dry_run); });
  }

  /// Calls each candidate with the stream of a `precompile`, which then ignores those that fail to compile.
  void precompile_all(const Stream& compiling) {
    api::precompile_optionally(*HostAccess::contents(compiling), [&] {
      for (std::size_t i = 0; i < names.size(); ++i) {
        if (!is_skipped(i)) run_or_skip(i, [&] { invoke(i, compiling, nullptr); });
      }
    });
  }

  // These two search in the order in which the candidates were given, and throw if they find none.
  std::size_t first_not_skipped() const {
    for (std::size_t i = 0; i < names.size(); ++i) {
      if (!is_skipped(i)) return i;
    }
    throw_all_skipped();
  }
  std::size_t first_that_can_run() {
    for (std::size_t i = 0; i < names.size(); ++i) {
      if (can_run(i)) return i;
    }
    throw_all_skipped();
  }

  [[noreturn]] void throw_all_skipped() const {
    std::string message = text({prefix(), "no candidate can run on ", stream.device().name(), " for ",
                                key_of(arguments), ". Add one that takes these arguments"});
    for (std::size_t i = 0; i < names.size(); ++i) append(message, {"\n", quote(names[i]), ": ", skip_reasons[i]});
    if (ran_out_of_memory) throw OutOfMemory(message);
    throw LaunchError(message);
  }

  std::string prefix() const { return message_prefix_for(tuner); }
  DeviceCore& device() const { return api::device_of(*HostAccess::contents(stream)); }

  const std::string& tuner;
  const std::vector<std::string>& names;
  const Stream& stream;
  const Arguments arguments;
  const Invoke invoke;

  std::vector<std::string> skip_reasons;  ///< by candidate; empty unless it is skipped
  bool ran_out_of_memory = false;         ///< If so, a later call or another process may well choose differently.
};

}  // namespace cube::detail::tuning
