#include "1.cuda"
