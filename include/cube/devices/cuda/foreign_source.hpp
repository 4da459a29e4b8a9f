// Prepares the user's own CUDA C++ (`cuda_kernel`) for NVRTC, in place of the passes and the emitter.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <cube/codegen/cuda/emit.hpp>
#include <cube/core/cuda_source.hpp>
#include <cube/ir/function.hpp>
#include <cube/runtime/environment.hpp>
#include <string>
#include <string_view>

namespace cube::detail::cuda {

/// Whether one of the flags is this option, which NVRTC takes after one dash or two.
inline bool has_flag(const CudaOptions& options, const char* name) {
  return std::any_of(options.flags.begin(), options.flags.end(), [&](const std::string& flag) {
    return std::string_view(flag.c_str() + std::strspn(flag.c_str(), " -")).starts_with(name);
  });
}

/// Whether the code may depend on files. When in doubt, the answer is yes.
inline bool reads_headers(const CudaSource& source) {
  for (const char* option : {"pre-include", "include=", "include ", "use-pch"}) {
    if (has_flag(source.options, option)) return true;
  }
  for (const std::string& flag : source.options.flags) {
    if (flag == "-include" || flag.find("__has_include") != std::string::npos) return true;
  }
  // Blanks, a comment and continued lines may all stand inside a directive.
  std::string dense;
  for (const char c : source.text) {
    if (static_cast<unsigned char>(c) > ' ' && c != '\\') dense += c;
  }
  for (const char* spelling : {"#include", "%:include", "*/include", "__has_include", "#import", "#embed"}) {
    if (dense.find(spelling) != std::string::npos) return true;
  }
  return false;
}

/// The toolkit's include folder, or empty. pip puts CUDA 12's headers in a package beside NVRTC's.
inline std::string toolkit_headers(const std::string& nvrtc_path) {
  const std::string beside = nvrtc_path.substr(0, nvrtc_path.rfind('/') + 1);
  for (const std::string& root : {text({beside, ".."}), text({beside, "../../cuda_runtime"}),
                                  environment_path("CUDA_HOME"), environment_path("CUDA_PATH")}) {
    if (!root.empty() && access(text({root, "/include/cuda_fp16.h"}).c_str(), R_OK) == 0)
      return text({root, "/include"});
  }
  return {};
}

/// A function without a body. Each scalar has 8 bytes of the launch information, at which a launch can point.
inline ir::Function lower_foreign(const ir::Signature& signature) {
  ir::Function lowered(signature);
  lowered.signature.source = nullptr;
  ir::InfoLayout& layout = lowered.info_layout;
  for (u32 i = 0; i < signature.parameters.size(); ++i) {
    const ir::Parameter& parameter = signature.parameters[i];
    if (parameter.kind != ir::ParameterKind::scalar) continue;
    layout.fields.push_back(
        {ir::Op::scalar, ir::ArgumentAttributes{.parameter = i}, parameter.type.scalar, layout.bytes});
    layout.bytes += sizeof(u64);
  }
  return lowered;
}

/// C++ that classifies a kernel's parameters. It is appended to the user's text, so every name has a prefix that keeps
/// it apart from the macros there. `cube_kind` is `p` for a pointer, `c` for one to const, `i` for an integer or an
/// enum, `f` for a float, `s` for a struct, and 0 beyond the last parameter. `cube_pointee` describes the type that a
/// pointer points to, if that is a number of 4 bytes or more.
inline constexpr const char* parameter_traits = R"(

#line 1 "cube's check of the parameters"
template <char cube_k, int cube_n = 0> struct cube_is {
  static constexpr char cube_kind = cube_k;
  static constexpr int cube_bytes = cube_n;
  using cube_type = void;
  using cube_pointee = cube_is<0>;
};
template <class cube_T> struct cube_traits {
  static constexpr char cube_kind = __is_class(cube_T) || __is_union(cube_T) ? 's' : 'i';
  static constexpr int cube_bytes = sizeof(cube_T);
  using cube_type = cube_T;
  using cube_pointee = cube_is<0>;
};
template <class cube_T, class cube_U> struct cube_differ { static constexpr bool cube_value = true; };
template <class cube_T> struct cube_differ<cube_T, cube_T> { static constexpr bool cube_value = false; };
template <class cube_T> struct cube_number : cube_is<0> {};
template <class cube_T> struct cube_number<volatile cube_T> : cube_number<cube_T> {};
template <> struct cube_number<float> : cube_is<'f', 4> {};
template <> struct cube_number<double> : cube_is<'f', 8> {};
template <> struct cube_number<int> : cube_is<'i', 4> {};
template <> struct cube_number<unsigned> : cube_is<'i', 4> {};
template <> struct cube_number<long> : cube_is<'i', 8> {};
template <> struct cube_number<unsigned long> : cube_is<'i', 8> {};
template <> struct cube_number<long long> : cube_is<'i', 8> {};
template <> struct cube_number<unsigned long long> : cube_is<'i', 8> {};
template <class cube_T> struct cube_traits<cube_T*> : cube_is<'p'> { using cube_pointee = cube_number<cube_T>; };
template <class cube_T> struct cube_traits<const cube_T*> : cube_is<'c'> { using cube_pointee = cube_number<cube_T>; };
template <class cube_T> struct cube_traits<cube_T* __restrict__> : cube_traits<cube_T*> {};
template <class cube_T> struct cube_traits<cube_T&> : cube_is<'&'> {};
template <> struct cube_traits<float> : cube_is<'f', 4> {};
template <> struct cube_traits<double> : cube_is<'f', 8> {};
template <int cube_i, class... cube_P> struct cube_nth : cube_is<0> {};
template <int cube_i, class cube_T, class... cube_P>
struct cube_nth<cube_i, cube_T, cube_P...> : cube_nth<cube_i - 1, cube_P...> {};
template <class cube_T, class... cube_P> struct cube_nth<1, cube_T, cube_P...> : cube_traits<cube_T> {};
template <class... cube_P> struct cube_list { template <int cube_i> using cube_at = cube_nth<cube_i, cube_P...>; };
template <class cube_F> struct cube_parameters_of;
template <class... cube_P> struct cube_parameters_of<void (*)(cube_P...)> : cube_list<cube_P...> {};
)";

/// A static_assert about parameter `number`, which is counted from 1. `condition` calls its traits `cube_p`.
inline void assert_parameter(std::string& out, u32 number, const std::string& condition, TextParts message) {
  append(out, {"namespace cube_check_", number, " { using cube_p = cube_parameters::cube_at<", number,
               ">; static_assert(\n  ", condition, ", \"parameter ", number, " ", text(message), "\"); }\n"});
}

inline void assert_scalar(std::string& out, u32 number, Scalar type) {
  const char* const kind = is_small_float(type) ? "s" : is_float(type) ? "f" : "i";
  std::string condition = text({"cube_p::cube_kind == '", kind, "' && cube_p::cube_bytes == ", bytes_of(type)});
  std::string wanted = text({is_float(type) ? "a float of " : "an integer of ", bits_of(type), " bits"});
  if (is_small_float(type)) {
    // The toolkit has two small float types of each size. Any struct of that size is accepted, except the other one.
    constexpr const char* structs[] = {"__half", "__nv_bfloat16", "__nv_fp8_e4m3", "__nv_fp8_e5m2"};
    const int index = static_cast<int>(type) - static_cast<int>(Scalar::f16);
    wanted = structs[index];
    append(out, {"struct ", structs[index ^ 1], ";\n"});
    append(condition, {" && cube_differ<cube_p::cube_type, ", structs[index ^ 1], ">::cube_value"});
  }
  assert_parameter(out, number, condition, {"must be ", wanted, ", since the launch gives a scalar ", name_of(type)});
}

/// Reading a buffer as bytes, as vectors, or as integers that hold its bits is usual in CUDA C++, and so is allowed. A
/// struct's buffer counts as one of unsigned words, which may hold anything.
inline void assert_pointee(std::string& out, u32 number, Scalar type) {
  if (type == unsigned_type(type) && bytes_of(type) <= sizeof(u32)) return;
  const std::string kind = "cube_p::cube_pointee::cube_kind",
                    same_size = text({"cube_p::cube_pointee::cube_bytes == ", bytes_of(type)});
  const std::string condition = bytes_of(type) < sizeof(u32) ? text({kind, " != 'f'"})
                                : is_float(type)             ? text({kind, " == 0 || ", same_size})
                                                 : text({kind, " == 0 || (", kind, " == 'i' && ", same_size, ")"});
  assert_parameter(
      out, number, condition,
      {"must be a pointer to the buffer's type, ", name_of(type), ". To read it as another, take a void*"});
}

/// The user's text, then static_asserts that its function takes what the signature gives. The entry point has its
/// C++ name here, which NVRTC mangles.
inline codegen::cuda::Source emit_foreign(const ir::Signature& signature) {
  const CudaSource& given = *signature.source;
  // NVRTC would stop reading there, before the checks.
  if (given.text.find('\0') != std::string::npos) {
    fail<CompileError>({message_prefix(signature.name, signature.location), "its source holds a zero byte. Remove it"});
  }
  std::string out = text(
      {given.text, parameter_traits, "using cube_parameters = cube_parameters_of<decltype(&", signature.name, ")>;\n"});
  u32 number = 0;
  for (const ir::Parameter& parameter : signature.parameters) {
    if (parameter.kind == ir::ParameterKind::scalar) {
      assert_scalar(out, ++number, parameter.type.scalar);
    } else if (parameter.is_buffer() && parameter.writable) {
      assert_parameter(out, ++number, "cube_p::cube_kind == 'p' || cube_p::cube_kind == 'c'",
                       {"must be a pointer, since the launch gives a buffer"});
    } else if (parameter.is_buffer()) {
      assert_parameter(out, ++number, "cube_p::cube_kind == 'c'",
                       {"must be a pointer to const, since the launch gives a buffer that is only for reading"});
    }
    if (parameter.is_buffer()) assert_pointee(out, number, parameter.type.scalar);
  }
  assert_parameter(out, number + 1, "cube_p::cube_kind == 0", {"is one too many, since the launch gives ", number});
  return {std::move(out), signature.name, {}, given.options.shared_bytes};
}

}  // namespace cube::detail::cuda
