#pragma once

#include "component/call.h"

namespace stretto {

struct Algorithm;

// A TransportTeam whose set-up can show that it runs some calls on device memory poorly. Scores
// cannot say so, since they are fixed before the links between devices are known.
class STRETTO_EXPORT Yielding {
 public:
  // Whether a call that it supports should go to a later candidate, if one supports it too. It must
  // give the same answer on every rank. `has_user_rule` says that a TUNE rule covers the call.
  virtual bool yields(const Algorithm& algorithm, const Call& call, bool has_user_rule) const = 0;

 protected:
  ~Yielding() = default;
};

}  // namespace stretto
