#include "perf/collective.h"

#include <stretto/faults.h>

#include "base/clock.h"
#include "memory/datatype.h"

namespace stretto::perf {

void Collective::Blocks::append(std::uint64_t count) {
  displacements.push_back(counts.empty() ? 0 : displacements.back() + counts.back());
  counts.push_back(count);
}

Collective::Collective(const Job& job, Op op, const Traffic& traffic, std::uint64_t replayed)
    : job_(job),
      op_(op),
      flow_(flow_of(op)),
      traffic_(traffic),
      element_bytes_(Datatype(job.options().datatype_or_float()).bytes()),
      input_count_(flow_.input_count(traffic, job.rank())),
      output_count_(flow_.output_count(traffic, job.rank())),
      replayed_(replayed),
      root_(job.options().root),
      src_(job, input_count_ * element_bytes_),
      dst_(job, op == Op::bcast ? 0 : output_count_ * element_bytes_) {
  const Options& options = job.options();
  src_.fill(std::byte{0});
  dst_.fill(std::byte{0});
  for (Rank peer = 0; peer < job.size(); ++peer) {
    src_blocks_.append(traffic.count(job.rank(), peer));
    dst_blocks_.append(traffic.count(peer, job.rank()));
  }
  if (options.mapping != Mapping::none) {
    mapped_src_.emplace(job, *input_place().buffer);
    mapped_dst_.emplace(job, *output_place().buffer);
  }
  if (options.triggered || replayed != 0) {
    engine_ = launch::create_engine(job.member().team(), job.stream(),
                                    options.on_gpu() ? UCC_EE_CUDA_STREAM : UCC_EE_CPU_THREAD);
  }
  set_arguments();
  if (replayed != 0) {
    capture();
  }
}

void Collective::capture() {
  replay_ = Gpu::capture(job_.stream(), [this] {
    for (std::uint64_t call = 0; call < replayed_; ++call) {
      post();
      await_request();
    }
  });
}

// In place, the smaller side lies inside the larger, at this rank's block.
Collective::Place Collective::input_place() const {
  if (!in_place() || flow_.movement == Movement::scatter) {
    return {&src_};
  }
  return {&dst_, flow_.movement == Movement::gather ? job_.rank() * src_.size() : 0};
}

Collective::Place Collective::output_place() const {
  if (in_place() && flow_.movement == Movement::scatter) {
    return {&src_, job_.rank() * dst_.size()};
  }
  return {op_ == Op::bcast ? &src_ : &dst_};
}

void Collective::set_arguments() {
  const Options& options = job_.options();
  args_ = {.mask = UCC_COLL_ARGS_FIELD_FLAGS,
           .coll_type = static_cast<ucc_coll_type_t>(1U << static_cast<unsigned>(op_)),
           .op = options.reduction,
           .flags = UCC_COLL_ARGS_FLAG_COUNT_64BIT | UCC_COLL_ARGS_FLAG_DISPLACEMENTS_64BIT |
                    UCC_COLL_ARGS_FLAG_CONTIG_SRC_BUFFER | UCC_COLL_ARGS_FLAG_CONTIG_DST_BUFFER,
           .root = root_};
  if (in_place()) {
    args_.flags |= UCC_COLL_ARGS_FLAG_IN_PLACE;
  }
  if (options.persistent) {
    args_.flags |= UCC_COLL_ARGS_FLAG_PERSISTENT;
  }
  set_buffers();
  if (options.mapping != Mapping::none) {
    set_memory_handles();
  }
}

void Collective::set_buffers() {
  const auto describe_side = [&](auto& side, const Buffer& buffer, Blocks* blocks) {
    const ucc_datatype_t type = job_.options().datatype_or_float();
    const ucc_memory_type_t memory = job_.options().memory;
    if (blocks != nullptr) {
      side.info_v = {buffer.data(), blocks->counts.data(), blocks->displacements.data(), type,
                     memory};
    } else {
      side.info = {buffer.data(), buffer.size() / element_bytes_, type, memory};
    }
  };
  describe_side(args_.src, src_, flow_.src_has_counts ? &src_blocks_ : nullptr);
  describe_side(args_.dst, *output_place().buffer, flow_.dst_has_counts ? &dst_blocks_ : nullptr);
}

void Collective::set_memory_handles() {
  args_.mask |= UCC_COLL_ARGS_FIELD_MEM_MAP_SRC_MEMH | UCC_COLL_ARGS_FIELD_MEM_MAP_DST_MEMH;
  if (job_.options().mapping == Mapping::local) {
    args_.src_memh.local_memh = mapped_src_->own();
    args_.dst_memh.local_memh = mapped_dst_->own();
  } else {
    args_.flags |= UCC_COLL_ARGS_FLAG_SRC_MEMH_GLOBAL | UCC_COLL_ARGS_FLAG_DST_MEMH_GLOBAL;
    args_.src_memh.global_memh = mapped_src_->all();
    args_.dst_memh.global_memh = mapped_dst_->all();
  }
}

void Collective::call() {
  if (peer_ != nullptr) {
    peer_->run(op_, src_.data<float>(), output_place().buffer->data<float>(), traffic_.count());
    return;
  }
  start();
  finish();
}

void Collective::between_calls() {
  // The first call has the root that -r gave.
  if (job_.options().root_shift != 0 && !choice_.empty()) {
    root_ = (root_ + job_.options().root_shift) % job_.size();
    set_arguments();
  }
  if (!job_.options().back_to_back) {
    job_.barrier();
  }
}

void Collective::start() {
  if (replay_) {
    replay_();
  } else {
    post();
  }
}

void Collective::post() {
  if (!request_) {
    request_.reset(launch::init_request(args_, job_.member().team()));
  }
  if (engine_) {
    trigger();
  } else {
    launch::check(ucc_collective_post(request_.get()), "post");
  }
}

void Collective::trigger() {
  ucc_ev_t event{.ev_type = UCC_EVENT_COMPUTE_COMPLETE, .req = request_.get()};
  launch::check(ucc_collective_triggered_post(engine_.get(), &event), "triggered post");
  if (!job_.options().on_gpu()) {
    launch::check(ucc_ee_set_event(engine_.get(), &event), "triggering");
  }
}

bool Collective::has_ended() const {
  return replay_ ? Gpu::is_idle(job_.stream()) : ucc_collective_test(request_.get()) == UCC_OK;
}

void Collective::finish() {
  if (!replay_) {
    await_request();
  }
  if (engine_) {
    job_.synchronize();
  }
  if (replay_) {
    launch::check(stretto_team_status(job_.member().team(), nullptr), name_of(op_));
  }
}

void Collective::await_request() {
  launch::check(job_.member().wait(request_.get()), name_of(op_));
  if (choice_.empty()) {
    choice_ = choice_of(request_.get());
  }
  if (engine_) {
    for (ucc_ev_t* event = nullptr; ucc_ee_get_event(engine_.get(), &event) == UCC_OK;) {
      ucc_ee_ack_event(engine_.get(), event);
    }
  }
  if (!job_.options().persistent) {
    request_.reset();
  }
}

void Collective::check(std::uint64_t round) {
  if (flow_.movement == Movement::none) {
    check_waiting(round);
  } else {
    check_data(round);
  }
}

void Collective::check_data(std::uint64_t round) {
  const Pattern pattern(job_.options(), job_.size(), flow_.reduces, round);
  src_.fill(poison);
  dst_.fill(poison);
  const auto input = pattern.input(job_.rank(), has_input() ? input_count_ : 0);
  input_place().buffer->write(input, input_place().offset);

  call();

  if (has_output()) {
    std::vector<std::byte> output(output_count_ * element_bytes_);
    output_place().buffer->read(output, output_place().offset);
    pattern.verify(output, flow_.output(traffic_, job_.rank(), root_));
  }
  if (has_input() && !in_place() && src_.contents() != input) {
    fail(UCC_ERR_NO_MESSAGE, "wrong result: the call changed its input");
  }
}

// One rank holds back until the others have tried. Those that depend on it must not be done by
// then.
void Collective::check_waiting(std::uint64_t round) {
  constexpr double delay_seconds = 2e-3;
  const Rank late = flow_.rooting == Rooting::from_root ? root_ : (round + 1) % job_.size();
  bool left_early = false;
  if (job_.rank() != late) {
    start();
    for (const double end = now() + delay_seconds; now() < end;) {
      ucc_context_progress(job_.member().context());
    }
    left_early = has_output() && has_ended();
  }
  job_.oob_barrier();
  if (job_.rank() == late) {
    start();
  }
  finish();
  if (left_early) {
    fail(UCC_ERR_NO_MESSAGE, "wrong result: the call ended before rank {} had made it", late);
  }
}

Row Collective::describe() const {
  return {.count = input_count_,
          .bytes = input_count_ * element_bytes_,
          .bus_bytes = flow_.bus_factor(job_.size()) * double(extent() * element_bytes_),
          .choice = choice_,
          .has_size = flow_.movement != Movement::none};
}

}  // namespace stretto::perf
