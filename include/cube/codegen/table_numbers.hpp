// Numbers the constant arrays of a kernel and of its subroutines, which are all defined in one source.
#pragma once

#include <map>
#include <string>

namespace cube::codegen {

class TableNumbers {
 public:
  /// Equal contents get one number. The index of a text would not do, since each function has its own.
  std::size_t of(const std::string& bytes) { return numbers_.try_emplace(bytes, numbers_.size()).first->second; }

 private:
  std::map<std::string, std::size_t> numbers_;
};

}  // namespace cube::codegen
