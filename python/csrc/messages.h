// Sends and receives, alone or in a batch.
#pragma once

#include "csrc/job.h"

namespace stretto::python {

// A message without its data: all that the library matches it by.
ucc_coll_args_t label_of_message(int sender, int receiver, int tag, bool is_on_host);

void add_send(Job& job, const at::Tensor& tensor, int receiver, int tag);
void add_receive(Job& job, const at::Tensor& tensor, int sender, int tag);

// Ends a job, by turning the messages of this rank to itself into copies.
void pair_own_messages(Job& job);

}  // namespace stretto::python
