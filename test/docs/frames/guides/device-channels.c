#include <stretto/channels.h>

void example(ucc_team_h team, void* outbox, void* inbox, size_t bytes) {
  stretto_channels_h channels;
  stretto_channels_device_t handle;
#include "1.c"
}
