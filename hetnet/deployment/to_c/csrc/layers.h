// The products with weights, where nearly all of a step's time goes. Each row of `weights` gives one output.
#ifndef HETNET_LAYERS_H
#define HETNET_LAYERS_H

#include <math.h>
#include <stdint.h>

#define HETNET_DENSE(name, type)                                                                              \
  static inline void name(float* out, const float* in, const type* weights, const float* scales, int outputs, \
                          int inputs) {                                                                       \
    for (int row = 0; row < outputs; row++, weights += inputs) {                                              \
      float sum = 0;                                                                                          \
      int column = 0;                                                                                         \
      for (; column + 4 <= inputs; column += 4) {                                                             \
        const float* x = in + column;                                                                         \
        const type* w = weights + column;                                                                     \
        sum += x[0] * (float)w[0] + x[1] * (float)w[1] + x[2] * (float)w[2] + x[3] * (float)w[3];             \
      }                                                                                                       \
      for (; column < inputs; column++) sum += in[column] * (float)weights[column];                           \
      out[row] = scales ? sum * scales[row] : sum;                                                            \
    }                                                                                                         \
  }

HETNET_DENSE(dense, float)
HETNET_DENSE(dense8, int8_t)

static inline float larger(float a, float b) { return a > b ? a : b; }

static inline float smaller(float a, float b) { return a < b ? a : b; }

// An index that the networks have computed, which must never leave its array. A negative one counts from the end.
static inline int index_in(float index, int size) {
  return (int)larger(smaller(index < 0 ? index + (float)size : index, (float)(size - 1)), 0);
}

#endif
