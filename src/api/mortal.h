// Lets a handle that is used after its destruction be refused, and not followed.
#pragma once

#include <deque>
#include <mutex>

#include "api/boundary.h"

namespace stretto::api {

// The memory of the latest destroyed handles of a type is kept, with its mark cleared.
template <class Handle>
class Mortal {
 public:
  ~Mortal() { mark_destroyed(); }

  [[gnu::noinline]] static void* operator new(std::size_t bytes) { return ::operator new(bytes); }
  [[gnu::noinline]] static void operator delete(void* memory) {
    constexpr std::size_t most_kept = 256;
    static auto& graveyard = *new Graveyard;
    const std::lock_guard held(graveyard.mutex);
    graveyard.remains.push_back(memory);
    if (graveyard.remains.size() > most_kept) {
      ::operator delete(graveyard.remains.front());
      graveyard.remains.pop_front();
    }
  }

  void mark_destroyed() { is_live_ = false; }
  bool is_live() const { return is_live_; }

 private:
  struct Graveyard {
    std::mutex mutex;
    std::deque<void*> remains;
  };

  volatile bool is_live_ = true;  // A plain store would be dropped from the destructor.
};

template <class Handle>
Handle& live(Handle* handle, const char* argument) {
  require(handle != nullptr, "{} is NULL", argument);
  require(handle->is_live(), "{} has been destroyed", argument);
  return *handle;
}

}  // namespace stretto::api
