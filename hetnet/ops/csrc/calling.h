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
  explicit Scratch(Size size)
      : data_(size ? static_cast<Item*>(::operator new(size * sizeof(Item), kAlignment)) : nullptr) {}
  Scratch(const Scratch&) = delete;
  ~Scratch() {
    if (data_) ::operator delete(data_, kAlignment);
  }
  operator Item*() const { return data_; }

 private:
  static constexpr std::align_val_t kAlignment{64};
  Item* data_;
};

// As in Python's struct module, with a code of our own for memory that the kernel may write.
template <class Argument>
constexpr char kCode = !std::is_pointer_v<Argument> ? (std::is_same_v<Argument, double> ? 'd' : 'q')
                       : std::is_const_v<std::remove_pointer_t<Argument>> ? 'P'
                                                                          : 'W';

template <class Function>
struct Kernel;

template <class... Arguments>
struct Kernel<void(Arguments...)> {
  static constexpr char signature[] = {kCode<Arguments>..., 0};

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
inline void run(const Size* words) {
  while (*words) words = bit_cast<const Size* (*)(const Size*)>(*words)(words + 1);
}

// Runs the instructions `times` over. After each time, every word grows by its stride, so that pointers move on.
inline void repeat(Size times, Size length, const Size* first_words, const Size* strides) {
  Scratch<Size> words(length);
  std::copy_n(first_words, length, words + 0);
  for (Size time = 0; time < times; ++time) {
    run(words);
    for (Size at = 0; at < length; ++at) words[at] += strides[at];
  }
}
EXPORT(repeat)

PUBLIC int hetnet_run(const Size* words) {
  try {
    run(words);
  } catch (const std::out_of_range&) {
    return kBadIndex;
  } catch (const std::bad_alloc&) {
    return kNoMemory;
  }
  return kDone;
}
