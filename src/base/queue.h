#pragma once

#include "base/types.h"

namespace stretto {

// A first-in, first-out list threaded through a pointer in its items. It owns none of them.
template <class T, T* T::* link = &T::next>
class Queue {
 public:
  class Iterator {
   public:
    explicit Iterator(T* item) : item_(item) {}
    T& operator*() const { return *item_; }
    void operator++() { item_ = item_->*link; }
    bool operator==(const Iterator&) const = default;

   private:
    T* item_;
  };

  Iterator begin() const { return Iterator(head_); }
  Iterator end() const { return Iterator(nullptr); }
  bool empty() const { return head_ == nullptr; }
  T* front() const { return head_; }

  void push(T& item) {
    item.*link = nullptr;
    (head_ == nullptr ? head_ : tail_->*link) = &item;
    tail_ = &item;
  }

  // Returns null if the queue is empty.
  T* pop() {
    T* item = head_;
    if (item != nullptr) {
      head_ = item->*link;
    }
    return item;
  }

  // Unlinks the oldest item that matches, or returns null.
  template <class Predicate>
  T* take_first(Predicate matches) {
    T* previous = nullptr;
    for (T* item = head_; item != nullptr; previous = item, item = item->*link) {
      if (matches(*item)) {
        (previous == nullptr ? head_ : previous->*link) = item->*link;
        if (tail_ == item) {
          tail_ = previous;
        }
        return item;
      }
    }
    return nullptr;
  }

  // Returns whether the item was in the queue.
  bool remove(const T& item) {
    return take_first([&](const T& other) { return &other == &item; }) != nullptr;
  }

 private:
  T* head_ = nullptr;
  T* tail_ = nullptr;
};

}  // namespace stretto
