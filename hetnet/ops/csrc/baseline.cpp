// Registers of 4 floats, which every CPU has: 32 with NEON, and 16 with SSE2.
#define LANES 4
#ifdef __aarch64__
#define TILE_VECTORS 4
#else
#define TILE_VECTORS 2
#endif
#include "kernels.h"
