#include "algorithms/collectives.h"
#include "algorithms/harness/run_case.h"
#include "algorithms/patterns/ranks.h"
#include "memory/copy.h"

namespace stretto {
#include "1.cpp"
}

namespace stretto::test {
void example() {
#include "2.cpp"
}
}  // namespace stretto::test
