#include "layer/communicator.h"

#include <algorithm>
#include <memory>
#include <numeric>
#include <string_view>

#include "layer/teams.h"

namespace stretto::mpi {
namespace {

int attribute_key = MPI_KEYVAL_INVALID;

// Only a name outlasts a communicator's attributes, and does not pass to the next with its handle.
constexpr const char* retired_name = "freed under Stretto";

bool is_null(MPI_Comm handle) { return handle == MPI_COMM_NULL || handle == MPI_Comm{}; }

Communicator* attribute_of(MPI_Comm handle) {
  void* attribute = nullptr;
  int is_set = 0;
  PMPI_Comm_get_attr(handle, attribute_key, &attribute, &is_set);
  return is_set != 0 ? static_cast<Communicator*>(attribute) : nullptr;
}

bool is_retired(MPI_Comm handle) {
  std::array<char, MPI_MAX_OBJECT_NAME> name{};
  int length = 0;
  check(PMPI_Comm_get_name(handle, name.data(), &length));
  return std::string_view(name.data()) == retired_name;
}

}  // namespace

void Communicator::start() {
  PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_free, &attribute_key, nullptr);
}

void Communicator::finish() { PMPI_Comm_free_keyval(&attribute_key); }

Communicator::Communicator(MPI_Comm handle, const Job& job) : handle_(handle) {
  check(member_.read(handle));
  can_be_served_ = !is_inter() && size() > 1 && find_world_ranks(job);
}

// Returns false if some member is of another job, and so may not run the layer. Each member then
// finds one that is.
bool Communicator::find_world_ranks(const Job& job) {
  MPI_Group group = MPI_GROUP_NULL;
  check(PMPI_Comm_group(handle_, &group));
  int likeness = MPI_UNEQUAL;
  check(PMPI_Group_compare(group, job.world_group(), &likeness));
  if (likeness != MPI_IDENT) {
    std::vector<int> ranks(size());
    std::iota(ranks.begin(), ranks.end(), 0);
    world_ranks_.resize(size());
    check(PMPI_Group_translate_ranks(group, size(), ranks.data(), job.world_group(),
                                     world_ranks_.data()));
  }
  check(PMPI_Group_free(&group));
  return std::ranges::count(world_ranks_, MPI_UNDEFINED) == 0;
}

Communicator* Communicator::look_up(MPI_Comm handle, const Job& job) {
  if (is_null(handle)) {
    return nullptr;
  }
  if (Communicator* known = attribute_of(handle); known != nullptr || is_retired(handle)) {
    return known;
  }
  std::unique_ptr<Communicator> made(new Communicator(handle, job));
  check(PMPI_Comm_set_attr(handle, attribute_key, made.get()));
  return made.release();
}

void Communicator::retire(MPI_Comm handle) {
  if (is_null(handle) || handle == MPI_COMM_WORLD || handle == MPI_COMM_SELF) {
    return;
  }
  PMPI_Comm_set_name(handle, retired_name);
  if (attribute_of(handle) != nullptr) {
    PMPI_Comm_delete_attr(handle, attribute_key);
  }
}

int Communicator::on_free(MPI_Comm /*handle*/, int /*key*/, void* communicator, void* /*unused*/) {
  const std::unique_ptr<Communicator> freed(static_cast<Communicator*>(communicator));
  if (freed->team_ != nullptr) {
    release_team(freed->team_);
  }
  ++current_epoch;
  return MPI_SUCCESS;
}

void Communicator::find_team(Job& job) {
  team_ = acquire_team(handle_, world_ranks_, job);
  can_be_served_ = team_ != nullptr;
}

}  // namespace stretto::mpi
