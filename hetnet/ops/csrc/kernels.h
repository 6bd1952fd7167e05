// Every kernel. Each .cpp file builds them all for one instruction set, as a library of its own.
#pragma once

#include "attention.h"
#include "dense.h"
#include "distributions.h"
#include "indexing.h"
#include "learning.h"
#include "pointwise.h"
#include "recurrent.h"
#include "sets.h"
