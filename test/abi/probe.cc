// Prints the binary interface of whichever ucc.h it is compiled against. The names to print come
// from declarations.inc, which headers_test.sh writes.
#include <cxxabi.h>
#include <ucc/api/ucc.h>

#include <cstddef>
#include <cstdio>
#include <typeinfo>

// Through a pointer, since the type may be incomplete or const.
template <class T>
const char* pointer_to() {
  return abi::__cxa_demangle(typeid(T*).name(), nullptr, nullptr, nullptr);
}

#define TYPEDEF(name) std::printf("typedef %s: %s\n", #name, pointer_to<name>())
#define FUNCTION(name) std::printf("function %s: %s\n", #name, pointer_to<decltype(name)>())
#define SIZE(type) std::printf("size %s: %zu, aligned to %zu\n", #type, sizeof(type), alignof(type))
#define MEMBER(type, path)                                                              \
  std::printf("member %s %s: %zu at %zu, %s\n", #type, #path, sizeof(((type*)0)->path), \
              offsetof(type, path), pointer_to<decltype(((type*)0)->path)>())
#define CONSTANT(name) \
  std::printf("constant %s: %lld, %s\n", #name, (long long)(name), pointer_to<decltype(name)>())
#define TEXT(name) std::printf("text %s: %s\n", #name, name)

int main() {
#include "declarations.inc"
}
