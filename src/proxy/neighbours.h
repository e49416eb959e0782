// Mapping the boards and regions of the other ranks of a node.
#pragma once

#include <deque>
#include <map>

#include "base/descriptor_socket.h"
#include "proxy/site.h"

namespace stretto::proxy {

// A rank whose memory this one has mapped, or this rank itself, which then has no board here.
struct Neighbour {
  std::optional<Board> board;
  std::vector<std::byte*> regions;
};

// Whether other processes can map all of this rank's regions.
bool can_be_mapped(const Site& site);

// Hands this rank's descriptors to its neighbours, and maps theirs.
class Introductions : NonMovable {
 public:
  explicit Introductions(Site& site) : site_(site) {}

  std::uint64_t socket_name() const { return socket_.name(); }

  void add(Rank peer, std::uint64_t socket_name);
  // Returns true once all is sent and received. A failure to map does not stop it.
  bool advance();
  // Throws that failure.
  std::map<Rank, Neighbour> take_neighbours();

 private:
  // About a region, or about the board if `region` is the number of regions.
  struct Note {
    Rank sender;
    std::uint32_t region;
    std::uint64_t slab;
    std::uint64_t slab_bytes;
    std::uint64_t offset;
  };

  struct Letter {
    std::uint64_t to;
    Note note;
    int descriptor;
  };

  void read(const Note& note, Descriptor memory);

  Site& site_;
  DescriptorSocket socket_;
  std::vector<Descriptor> shared_slabs_;
  std::deque<Letter> unsent_;
  std::size_t awaited_notes_ = 0;
  std::map<Rank, Neighbour> neighbours_;
  std::map<std::pair<Rank, std::uint64_t>, std::byte*> mapped_slabs_;
  std::optional<Error> failure_;
};

}  // namespace stretto::proxy
