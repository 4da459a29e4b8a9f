// Stores the attributes of any family in a node, and checks the family when they are read.
#pragma once

#include <array>
#include <concepts>
#include <cstring>
#include <cube/core/error.hpp>
#include <cube/ir/attribute_families.hpp>
#include <cube/ir/op.hpp>
#include <optional>
#include <type_traits>

namespace cube::ir {

using AttributeWords = std::array<u32, 4>;

/// One of the structs of attribute_families.hpp. It has no hidden padding, so equal values have equal bytes.
template <class A>
concept FamilyAttributes = std::same_as<decltype(A::family), const Family> &&
                           std::has_unique_object_representations_v<A> && sizeof(A) <= sizeof(AttributeWords);

/// A tag and a payload of a fixed size. Unlike a std::variant, it is compared, hashed and copied into a fingerprint
/// without a dispatch on the family, and it costs a user's build two small functions for each.
class Attributes {
 public:
  Attributes() = default;

  template <FamilyAttributes A>
  Attributes(const A& attributes) : family_(A::family) {  // NOLINT(google-explicit-constructor)
    std::memcpy(words_.data(), &attributes, sizeof(A));
  }

  Family family() const { return family_; }
  const AttributeWords& words() const { return words_; }

  /// Throws an InternalError if they are of another family.
  template <FamilyAttributes A>
  A get() const {
    if (family_ != A::family) fail_wrong_family(A::family);
    A attributes;
    std::memcpy(static_cast<void*>(&attributes), words_.data(), sizeof(A));
    return attributes;
  }

  template <FamilyAttributes A, class Member>
  void set(Member A::*member, std::type_identity_t<Member> value) {
    A attributes = get<A>();
    attributes.*member = value;
    *this = attributes;
  }

  /// These attributes, or if there are none, the defaults of the family of `op`.
  Attributes or_defaults(Op op) const {
    Attributes attributes = *this;
    if (family_ == Family::none) attributes.family_ = info(op).family;
    return attributes;
  }

  /// The index of the text that they name, if their family has one.
  std::optional<u32> text() const {
    switch (family_) {
      case Family::constant_array: return get<ConstantArrayAttributes>().text;
      case Family::check: return get<CheckAttributes>().text;
      case Family::print: return get<PrintAttributes>().text;
      case Family::assembly: return get<AssemblyAttributes>().text;
      case Family::call: return get<CallAttributes>().text;
      default: return std::nullopt;
    }
  }

  void set_text(u32 index) {
    switch (family_) {
      case Family::constant_array: return set(&ConstantArrayAttributes::text, index);
      case Family::check: return set(&CheckAttributes::text, index);
      case Family::print: return set(&PrintAttributes::text, index);
      case Family::call: return set(&CallAttributes::text, index);
      default: return set(&AssemblyAttributes::text, index);
    }
  }

  bool operator==(const Attributes&) const = default;

 private:
  [[noreturn]] void fail_wrong_family(Family wanted) const {
    detail::fail<InternalError>({"attributes of the family ", name_of(family_), " are read as ", name_of(wanted)});
  }

  AttributeWords words_ = {};
  Family family_ = Family::none;
};

}  // namespace cube::ir
