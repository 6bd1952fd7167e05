// 16 registers of 8 floats.
#define LANES 8
#define TILE_VECTORS 2
#include "kernels.h"
