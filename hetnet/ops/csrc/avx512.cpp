// 32 registers of 16 floats.
#define LANES 16
#define TILE_VECTORS 4
#include "kernels.h"
