// How Python calls a kernel. An instruction is a row of 8-byte words: the kernel's entry, then its arguments.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <memory>
#include <new>
#include <stdexcept>
#include <type_traits>
#include <utility>

using Size = std::int64_t;
using Flag = std::uint8_t;  // torch.bool

template <class To, class From>
inline To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

// Uninitialized memory for the length of a call.
template <class Item = float>
class Scratch {
 public:
  explicit Scratch(Size size) : data_(static_cast<Item*>(::operator new(size * sizeof(Item), kAlignment))) {}
  Scratch(const Scratch&) = delete;
  ~Scratch() { ::operator delete(data_, kAlignment); }
  operator Item*() const { return data_; }

 private:
  static constexpr std::align_val_t kAlignment{64};
  Item* data_;
};

template <class Function>
struct Kernel;

template <class... Arguments>
struct Kernel<void(Arguments...)> {
  // In the codes of Python's struct module.
  static constexpr char signature[] = {
      (std::is_pointer_v<Arguments> ? 'P' : (std::is_same_v<Arguments, double> ? 'd' : 'q'))..., 0};

  template <std::size_t... Index>
  static const Size* call(void (*kernel)(Arguments...), const Size* words, std::index_sequence<Index...>) {
    kernel(bit_cast<Arguments>(words[Index])...);
    return words + sizeof...(Arguments);
  }

  static const Size* call(void (*kernel)(Arguments...), const Size* words) {
    return call(kernel, words, std::index_sequence_for<Arguments...>());
  }
};

#define PUBLIC extern "C" __attribute__((visibility("default")))

#define EXPORT_AS(name, ...)                                                                 \
  PUBLIC const Size* hetnet_##name(const Size* words) {                                      \
    return Kernel<std::remove_reference_t<decltype(__VA_ARGS__)>>::call(__VA_ARGS__, words); \
  }                                                                                          \
  PUBLIC const char* hetnet_##name##_signature() {                                           \
    return Kernel<std::remove_reference_t<decltype(__VA_ARGS__)>>::signature;                \
  }
#define EXPORT(name) EXPORT_AS(name, name)

enum Status { kDone, kBadIndex, kNoMemory };

// Instruction after instruction, up to a word of 0.
PUBLIC int hetnet_run(const Size* words) {
  try {
    while (*words) words = bit_cast<const Size* (*)(const Size*)>(*words)(words + 1);
  } catch (const std::out_of_range&) {
    return kBadIndex;
  } catch (const std::bad_alloc&) {
    return kNoMemory;
  }
  return kDone;
}
