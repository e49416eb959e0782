#pragma once

#include <mutex>
#include <thread>

#include "proxy/meeting.h"

namespace stretto::proxy {

// The thread that drains a FIFO into the routes, and that tells the pushing threads when a channel
// has ended. It stops when the team fails, and any error of its own fails the team.
class Proxy : NonMovable {
 public:
  Proxy(Equipment equipment, double spin_seconds);
  ~Proxy();

  // The thread lets queued commands finish, for a short while, and then ends all channels.
  void begin_closing() { closing_ = true; }
  bool has_stopped() const { return stopped_; }

  const Site& site() const { return site_; }

  // Returns at once. The channel ends when its transfers have stopped.
  void lose(Rank peer);
  // Ends every wait, whether or not transfers have stopped.
  void publish_all(const Error& cause);

  std::optional<Error> failure(Rank peer) const;

 private:
  // A channel whose route has dropped it, but which its threads do not yet know to have ended.
  struct Ending {
    Rank peer;
    Error cause;
    double deadline;
  };

  void run() noexcept;
  void serve();
  void rest(double idle_seconds);
  bool step();
  bool drain();
  bool advance_routes();
  void end_lost_channels();
  void act_on(const Departure& departure);
  void drop(Rank peer);
  void end(Rank peer, const Error& cause);
  void publish_due_endings();
  void finish();
  void stop_transfers();
  void publish(Rank peer, const Error& cause);

  Equipment equipment_;
  Site& site_;
  std::vector<Route*> routes_;
  double spin_seconds_;
  bool outlives_losses_;

  // The thread's own.
  fifo::Handle fifo_;
  Word tail_;
  std::vector<bool> dropped_;
  std::vector<Ending> endings_;
  std::optional<Ending> broken_connection_;

  std::atomic<bool> closing_ = false;
  std::atomic<bool> stopped_ = false;
  std::atomic<bool> has_losses_ = false;
  mutable std::mutex mutex_;  // For the members below.
  std::vector<Rank> losses_;
  std::vector<std::optional<Error>> failures_;

  std::thread thread_;
};

}  // namespace stretto::proxy
