#include <stretto/matmul.h>

void example(ucc_team_h team, void* stream, const void* activations, const float* row_scales,
             const void* weight, const float* column_scales, void* my_rows) {
#include "1.c"
}
