#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "proxy/bootstrap.h"

namespace stretto::proxy {

// The proxy thread. It drains the command FIFO into the routes, and tells the device's threads when
// a channel has closed. It stops when the team fails, and its own errors fail the team once any
// trial is over.
class Proxy : NonMovable {
 public:
  Proxy(ProxyResources resources, const Options& options);
  ~Proxy();

  // The thread gives queued commands a short time to finish, and then closes all channels.
  void begin_closing() { closing_ = true; }
  // Begins to close, and waits for the thread to end.
  void stop();
  bool has_stopped() const { return stopped_; }

  void end_trial() { is_on_trial_ = false; }
  void wake();

  const ProxyState& state() const { return state_; }
  std::shared_ptr<ProxyState> shared_state() const { return resources_.state; }

  // Returns at once. The channel closes when its transfers have stopped.
  void on_rank_lost(Rank peer);
  // Fails every wait, whether or not transfers have stopped.
  void publish_all(const Error& cause);

  std::optional<Error> failure(Rank peer) const;

 private:
  // A channel that its route has dropped, but whose status is not published yet.
  struct PendingClose {
    Rank peer;
    Error cause;
    double deadline;
  };

  void run() noexcept;
  void record_failure(const Error& error);
  void serve();
  void back_off(double idle_since);
  bool step();
  bool drain();
  bool progress_routes();
  void close_lost_channels();
  void on_disconnect(const Disconnect& event);
  void drop(Rank peer);
  void close_channel(Rank peer, const Error& cause);
  void publish_due_closes();
  void finish();
  void stop_transfers();
  void publish(Rank peer, const Error& cause);

  ProxyResources resources_;
  ProxyState& state_;
  std::vector<Route*> routes_;
  double spin_seconds_;
  std::function<bool()> is_in_use_;
  bool outlives_losses_;

  // Only the proxy thread uses this group of members.
  fifo::Handle fifo_;
  Word tail_;
  std::vector<bool> dropped_;
  std::vector<PendingClose> pending_closes_;
  std::optional<PendingClose> broken_connection_;
  std::optional<Error> trial_failure_;

  std::atomic<bool> is_on_trial_;
  std::atomic<bool> closing_ = false;
  std::atomic<bool> stopped_ = false;
  std::atomic<bool> has_losses_ = false;
  std::atomic<double> woken_at_ = 0;
  mutable std::mutex mutex_;  // For the members below.
  std::condition_variable woken_;
  std::vector<Rank> losses_;
  std::vector<std::optional<Error>> failures_;

  std::thread thread_;
};

}  // namespace stretto::proxy
