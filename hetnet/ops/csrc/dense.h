// A linear layer with its activation. The reference implementation is in ops/dense.py.
#pragma once

#include "products.h"

enum class Activation : Size { kNone, kRelu, kTanh };

// Rows at a time, so that a block's gradients are used while they are in the cache. It is a whole number of tiles.
inline Size backward_rows(Precision precision) { return precision == Precision::kFloat32 ? 120 : 128; }

// Rows that are read down their columns must not all fall into a few sets of the cache.
inline Size padded_stride(Size width) { return round_up(width, 32) + 16; }

// A layer's gradients, summed over blocks of rows. With `resumes`, they are added to what is there.
class LayerGradient {
 public:
  LayerGradient(const float* weight, Size inputs, Size outputs, float* grad_weight, float* grad_bias,
                Precision precision, bool resumes)
      : grads(backward_rows(precision) * padded_stride(outputs)),
        stride(padded_stride(outputs)),
        weight_(columns_of(weight, inputs), inputs, outputs, precision),
        inputs_(inputs),
        outputs_(outputs),
        grad_weight_(grad_weight),
        grad_bias_(grad_bias),
        precision_(precision),
        turned_(inputs % kLanes != 0 && outputs >= kLanes),
        turned_sums_(turned_ ? inputs * stride : 0) {
    if (outputs % kLanes) std::fill_n(grads + 0, backward_rows(precision) * stride, 0.f);
    if (turned_) std::fill_n(turned_sums_ + 0, inputs * stride, 0.f);
    if (!resumes) {
      std::fill_n(grad_weight, inputs * outputs, 0.f);
      if (grad_bias) std::fill_n(grad_bias, outputs, 0.f);
    } else if (turned_) {
      for (Size j = 0; j < outputs; ++j) {
        for (Size i = 0; i < inputs; ++i) turned_sums_[i * stride + j] = grad_weight[j * inputs + i];
      }
    }
  }

  ~LayerGradient() {
    for (Size j = 0; turned_ && j < outputs_; ++j) {
      for (Size i = 0; i < inputs_; ++i) grad_weight_[j * inputs_ + i] = turned_sums_[i * stride + j];
    }
  }

  // Add the contribution of the first `rows` of `grads`, which belong to these inputs.
  void add(const float* x, Size x_stride, Size rows, Ahead& ahead) {
    const Factor of_inputs = columns_of(x, x_stride), of_outputs = columns_of(grads, stride);
    if (turned_) {
      Panels(of_outputs, round_up(outputs_, kLanes), rows, precision_)
          .multiply(of_inputs, inputs_, {turned_sums_, stride}, turned_sums_, stride, ahead);
    } else {
      Panels(of_inputs, inputs_, rows, precision_)
          .multiply(of_outputs, outputs_, {grad_weight_, inputs_}, grad_weight_, inputs_, ahead);
    }
    if (!grad_bias_) return;
    // Row after row, so that the rounding does not depend on where a block ends.
    Size at = 0;
    for (; at + 4 * kLanes <= outputs_; at += 4 * kLanes) {
      Vector sums[4];
      std::memcpy(sums, grad_bias_ + at, sizeof sums);
      for (Size row = 0; row < rows; ++row) {
#pragma GCC unroll 4
        for (int i = 0; i < 4; ++i) sums[i] += load(grads + row * stride + at + i * kLanes);
      }
      std::memcpy(grad_bias_ + at, sums, sizeof sums);
    }
    for (; at < outputs_; at += kLanes) {
      const Rest part{at, std::min(kLanes, outputs_ - at)};
      Vector sum = part(grad_bias_);
      for (Size row = 0; row < rows; ++row) sum += load(grads + row * stride + at);
      part(grad_bias_, sum);
    }
  }

  float* row(Size index) const { return grads + index * stride; }

  void to_inputs(Size first, Size rows, Start start, float* out, Size out_stride, Ahead& ahead) const {
    weight_.multiply(rows_of(row(first), stride), rows, start, out, out_stride, ahead);
  }

  Scratch<> grads;  // of the layer's outputs, for the caller to fill
  const Size stride;

 private:
  Panels weight_;
  Size inputs_, outputs_;
  float *grad_weight_, *grad_bias_;
  Precision precision_;
  bool turned_;  // the inputs do not fill whole vectors, so the sums are kept transposed
  Scratch<> turned_sums_;
};

// Lays a weight out as `dense` and the cells read it, for a program that uses it many times.
inline void pack(Size inputs, Size outputs, Precision precision, const float* weight, float* packed) {
  Panels(rows_of(weight, inputs), outputs, inputs, precision).save(packed);
}
EXPORT(pack)

inline void activate(Activation activation, Size size, float* y, Ahead& ahead) {
  if (activation == Activation::kRelu) for_parts(size, [&](auto part) { part(y, relu(part(y))); });
  if (activation != Activation::kTanh) return;
  constexpr Size kLines = 16, kPiece = kLines * kLine / sizeof(float);
  for (float* piece = y; piece < y + size; piece += kPiece) {
    const std::uintptr_t next = ahead.take(kLines, y);
    through_tanh(
        std::min(kPiece, y + size - piece), [&](auto part) { return part(piece); },
        [&](auto part, Vector value) {
          fetch(next + part.at * sizeof(float));
          part(piece, value);
        });
  }
}

// `bias` and `packed` may be null.
inline void dense(Size rows, Size inputs, Size outputs, Activation activation, Precision precision, const float* x,
                  const float* weight, const float* bias, const float* packed, float* y) {
  Ahead ahead;
  if (outputs <= 2 && precision == Precision::kFloat32) {  // as for a value: a tile would be nearly empty
    for (Size row = 0; row < rows; ++row) {
      for (Size j = 0; j < outputs; ++j) {
        y[row * outputs + j] = dot(x + row * inputs, weight + j * inputs, inputs) + (bias ? bias[j] : 0);
      }
    }
    return activate(activation, rows * outputs, y, ahead);
  }
  const Panels panels(rows_of(weight, inputs), outputs, inputs, precision, packed);
  for (Size first = 0; first < rows; first += kBlockRows) {
    const Size count = std::min(kBlockRows, rows - first);
    float* block = y + first * outputs;
    ahead.plan(first + count, std::min(kBlockRows, rows - first - count), {{y, outputs}, {x, inputs}});
    panels.multiply(rows_of(x + first * inputs, inputs), count, {bias, 0}, block, outputs, ahead);
    activate(activation, count * outputs, block, ahead);
  }
}
EXPORT(dense)

inline void dense_backward(Size rows, Size inputs, Size outputs, Activation activation, Precision precision,
                           const float* x, const float* weight, const float* y, const float* grad_y, float* grad_x,
                           float* grad_weight, float* grad_bias, Size resumes) {
  LayerGradient layer(weight, inputs, outputs, grad_weight, grad_bias, precision, resumes);
  const Size block = backward_rows(precision);
  Ahead ahead;
  for (Size first = 0; first < rows; first += block) {
    const Size count = std::min(block, rows - first);
    for (Size row = 0; row < count; ++row) {
      const Size offset = (first + row) * outputs;
      for_parts(outputs, [&](auto part) {
        Vector grad = part(grad_y + offset);
        if (activation == Activation::kRelu) grad = choose(part(y + offset) <= 0.f, Vector{}, grad);
        if (activation == Activation::kTanh) grad *= 1.f - part(y + offset) * part(y + offset);
        store(layer.row(row) + part.at, grad);
      });
    }
    ahead.plan(first + count, std::min(block, rows - first - count),
               {{x, inputs}, {grad_x, inputs}, {y, outputs}, {grad_y, outputs}});
    if (grad_x) layer.to_inputs(0, count, {}, grad_x + first * inputs, inputs, ahead);
    layer.add(x + first * inputs, inputs, count, ahead);
  }
}
EXPORT(dense_backward)
