// The network as a proxy thread uses it: labelled parcels, sent without the receiver's asking.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "memory/kind.h"

namespace stretto {

// It shares nothing with the context that opened it, and one thread at a time may use it. Parcels
// may arrive in any order. Once it is destroyed, it touches no buffer.
class STRETTO_EXPORT Courier : NonMovable {
 public:
  static constexpr std::size_t longest_label = 2 * kib;
  // Shorter contents travel with their label, and must lie in and land in host memory.
  static constexpr std::size_t long_contents = 32 * kib;

  // One send or landing, whose owner polls it. A failure is also reported as `on_unreachable`.
  enum class Errand : std::uint8_t { open, done, failed };

  // The bytes of a parcel, which may still be with its sender. Destroying it refuses them.
  class Contents : NonMovable {
   public:
    virtual ~Contents() = default;
    // `to` is as long as what was sent. Afterwards this object may go.
    virtual void land(Bytes to, MemoryKind kind, Errand& errand) = 0;
  };

  // Called inside `poll`.
  class Recipient {
   public:
    // The label lasts for this call. `contents` is null if there are none.
    virtual void on_parcel(ConstBytes label, std::unique_ptr<Contents> contents) = 0;
    virtual void on_unreachable(Rank peer, std::string_view reason) = 0;

   protected:
    ~Recipient() = default;
  };

  virtual ~Courier() = default;

  virtual std::vector<std::byte> address() const = 0;

  // Comes before any of the calls below.
  virtual void deliver_to(Recipient& recipient) = 0;
  virtual void connect(Rank peer, ConstBytes address) = 0;
  // Whether long contents to or from that peer may lie in that kind of memory.
  virtual bool reaches(Rank peer, MemoryKind kind) const = 0;
  // Needs no help from the peer. Errands with it may stay open for good.
  virtual void disconnect(Rank peer) = 0;

  // The label and the contents are in use while the errand is open.
  virtual void send(Rank to, ConstBytes label, ConstBytes contents, MemoryKind kind,
                    Errand& errand) = 0;

  // Returns whether anything happened.
  virtual bool poll() = 0;
};

}  // namespace stretto
