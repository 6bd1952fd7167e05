// A linear layer with its activation. The reference implementation is in ops/dense.py.
#pragma once

#include "products.h"

enum class Activation : Size { kNone, kRelu, kTanh };

constexpr Size kBackwardRows = 120;  // at a time, so that a block's gradients are used while they are in the cache

// Rows that are read down their columns must not all fall into a few sets of the cache.
inline Size padded_stride(Size width) { return round_up(width, 32) + 16; }

// A layer's gradients, summed over blocks of rows.
class LayerGradient {
 public:
  LayerGradient(const float* weight, Size inputs, Size outputs, float* grad_weight, float* grad_bias,
                Precision precision)
      : grads(kBackwardRows * padded_stride(outputs)),
        stride(padded_stride(outputs)),
        weight_(columns_of(weight, inputs), inputs, outputs, precision),
        inputs_(inputs),
        outputs_(outputs),
        grad_weight_(grad_weight),
        grad_bias_(grad_bias),
        precision_(precision),
        turned_(inputs % kLanes != 0 && outputs >= kLanes),
        turned_sums_(turned_ ? inputs * stride : 0) {
    std::fill_n(turned_ ? turned_sums_ + 0 : grad_weight, inputs * (turned_ ? stride : outputs), 0.f);
    if (outputs % kLanes) std::fill_n(grads + 0, kBackwardRows * stride, 0.f);
    if (grad_bias) std::fill_n(grad_bias, outputs, 0.f);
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
    for_parts(outputs_, [&](auto part) {
      Vector even{}, odd{};
      for (Size row = 0; row < rows; row += 2) {
        even += load(grads + row * stride + part.at);
        if (row + 1 < rows) odd += load(grads + (row + 1) * stride + part.at);
      }
      part(grad_bias_, part(grad_bias_) + even + odd);
    });
  }

  void to_inputs(Size rows, Start start, float* out, Size out_stride, Ahead& ahead) const {
    weight_.multiply(rows_of(grads, stride), rows, start, out, out_stride, ahead);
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

inline void dense(Size rows, Size inputs, Size outputs, Activation activation, Precision precision, const float* x,
                  const float* weight, const float* bias, float* y) {
  const Panels panels(rows_of(weight, inputs), outputs, inputs, precision);
  Ahead ahead;
  for (Size first = 0; first < rows; first += kBlockRows) {
    const Size count = std::min(kBlockRows, rows - first);
    float* block = y + first * outputs;
    ahead.plan(first + count, std::min(kBlockRows, rows - first - count), {{y, outputs}, {x, inputs}});
    panels.multiply(rows_of(x + first * inputs, inputs), count, {bias, 0}, block, outputs, ahead);
    if (activation == Activation::kNone) continue;
    for_parts(count * outputs, [&](auto part) {
      fetch(ahead.take(1, block));
      part(block, activation == Activation::kRelu ? relu(part(block)) : tanh(part(block)));
    });
  }
}
EXPORT(dense)

inline void dense_backward(Size rows, Size inputs, Size outputs, Activation activation, Precision precision,
                           const float* x, const float* weight, const float* y, const float* grad_y, float* grad_x,
                           float* grad_weight, float* grad_bias) {
  LayerGradient layer(weight, inputs, outputs, grad_weight, grad_bias, precision);
  Ahead ahead;
  for (Size first = 0; first < rows; first += kBackwardRows) {
    const Size count = std::min(kBackwardRows, rows - first);
    for (Size row = 0; row < count; ++row) {
      const Size offset = (first + row) * outputs;
      for_parts(outputs, [&](auto part) {
        Vector grad = part(grad_y + offset);
        if (activation == Activation::kRelu) grad = choose(part(y + offset) <= 0.f, Vector{}, grad);
        if (activation == Activation::kTanh) grad *= 1.f - part(y + offset) * part(y + offset);
        store(layer.grads + row * layer.stride + part.at, grad);
      });
    }
    ahead.plan(first + count, std::min(kBackwardRows, rows - first - count),
               {{x, inputs}, {grad_x, inputs}, {y, outputs}, {grad_y, outputs}});
    if (grad_x) layer.to_inputs(count, {}, grad_x + first * inputs, inputs, ahead);
    layer.add(x + first * inputs, inputs, count, ahead);
  }
}
EXPORT(dense_backward)
