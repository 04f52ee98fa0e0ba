// The same, built as a 32-bit program.

#include "faulty.c"
