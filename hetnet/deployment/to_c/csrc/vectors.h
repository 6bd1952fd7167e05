// The test vectors: steps of one agent of each class, as the Python agent played them, greedily and with no noise.
#ifndef HETNET_VECTORS_H
#define HETNET_VECTORS_H

#include "internal.h"

typedef struct {
  const uint8_t* bytes;
  size_t size;
} hetnet_bytes;

typedef struct {
  int slot;
  bool starts_episode;
  const float *observation, *distribution, *action;
  const uint8_t* mask;
  hetnet_bytes sent[SOME_ROUNDS];
  const hetnet_bytes* heard[SOME_ROUNDS];  // after each send; a list ends with no bytes
} hetnet_vector;

extern const hetnet_vector hetnet_vectors[];
extern const int hetnet_vector_count;

#endif
