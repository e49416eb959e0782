#include <stretto/rejoin.h>

int run_step(ucc_team_h team);
void warm_up_and_capture(ucc_team_h team);

void example(ucc_context_h context, ucc_team_h team, uint32_t rank, int32_t* admitted) {
#include "1.c"
}
