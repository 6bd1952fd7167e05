// The GRU and the LSTM over a segment. The reference implementations, with the equations, are in ops/recurrent.py.
#pragma once

#include "dense.h"

// A cell's two functions are of one row. `x` and `h` are the gates' shares from the input and from the memory.
struct Gru {
  static constexpr Size kGates = 3, kStates = 1;

  static void forward(Size size, const float* x, const float* h, const float* before, float* after, float* saved) {
    gate(2 * size, x, h, saved);
    const auto admitted = [&](auto part) { return part(x + 2 * size) + part(saved) * part(h + 2 * size); };
    through_tanh(size, admitted, [&](auto part, Vector candidate) {
      part(saved + 2 * size, candidate);
      part(saved + 3 * size, part(h + 2 * size));
      part(after, candidate + part(saved + size) * (part(before) - candidate));
    });
  }

  // `grad` comes in for the state after, and leaves with what reaches the state before other than through the gates.
  static void backward(Size size, const float* saved, const float* before, const float*, float* grad, float* grad_x,
                       float* grad_h) {
    for_parts(size, [&](auto part) {
      const Vector reset = part(saved), update = part(saved + size), candidate = part(saved + 2 * size);
      const Vector renewed = part(grad) * (1.f - update);
      const Vector by_candidate = renewed * (1.f - candidate * candidate);
      const Vector by_reset = by_candidate * part(saved + 3 * size) * reset * (1.f - reset);
      const Vector by_update = renewed * update * (part(before) - candidate);
      part(grad_x, by_reset), part(grad_x + size, by_update), part(grad_x + 2 * size, by_candidate);
      part(grad_h, by_reset), part(grad_h + size, by_update), part(grad_h + 2 * size, by_candidate * reset);
      part(grad, part(grad) * update);
    });
  }
};

struct Lstm {
  static constexpr Size kGates = 4, kStates = 2;

  static void forward(Size size, const float* x, const float* h, const float* before, float* after, float* saved) {
    gate(2 * size, x, h, saved);
    gate(size, x + 3 * size, h + 3 * size, saved + 3 * size);
    for_parts(size, [&](auto part) { part(saved + 2 * size, tanh(part(x + 2 * size) + part(h + 2 * size))); });
    for_parts(size, [&](auto part) {
      const Vector carry = part(saved + size) * part(before + size) + part(saved) * part(saved + 2 * size);
      part(after, part(saved + 3 * size) * tanh(carry));
      part(after + size, carry);
    });
  }

  static void backward(Size size, const float* saved, const float* before, const float* after, float* grad,
                       float* grad_x, float* grad_h) {
    for_parts(size, [&](auto part) {
      const Vector input = part(saved), forget = part(saved + size), candidate = part(saved + 2 * size);
      const Vector output = part(saved + 3 * size), squashed = tanh(part(after + size));
      const Vector by_carry = part(grad + size) + part(grad) * output * (1.f - squashed * squashed);
      part(grad_x, by_carry * candidate * input * (1.f - input));
      part(grad_x + size, by_carry * part(before + size) * forget * (1.f - forget));
      part(grad_x + 2 * size, by_carry * input * (1.f - candidate * candidate));
      part(grad_x + 3 * size, part(grad) * squashed * output * (1.f - output));
      part(grad, Vector{});
      part(grad + size, by_carry * forget);
    });
    std::copy_n(grad_x, 4 * size, grad_h);
  }
};

constexpr Size kSaved = 4;  // numbers that the backward pass needs of each unit and step

inline void scale_rows(float* out, const float* rows, const float* factors, Size count, Size width) {
  for (Size row = 0; row < count; ++row) {
    for_parts(width, [&](auto part) { part(out + row * width, part(rows + row * width) * factors[row]); });
  }
}

// `saved` and the packed weights may be null. Each block of rows goes through all the steps while it is in the cache.
template <class Cell>
void recur(Size steps, Size rows, Size inputs, Size size, Precision precision, const float* x, const float* start,
           const float* keep, const float* u, const float* b, const float* w, const float* c, const float* packed_u,
           const float* packed_w, float* states, float* saved) {
  const Size gates = Cell::kGates * size, width = Cell::kStates * size;
  const Panels from_input(rows_of(u, inputs), gates, inputs, precision, packed_u);
  const Panels from_memory(rows_of(w, size), gates, size, precision, packed_w);
  Scratch<> by_x(kBlockRows * gates), by_h(kBlockRows * gates), before(kBlockRows * width), unsaved(kSaved * size);
  Ahead ahead;
  for (Size first = 0; first < rows; first += kBlockRows) {
    const Size count = std::min(kBlockRows, rows - first);
    for (Size time = 0; time < steps; ++time) {
      const Size at = time * rows + first;
      scale_rows(before, time ? states + (at - rows) * width : start + first * width, keep + at, count, width);
      ahead.plan(at, count, {{saved, kSaved * size}, {states, width}});
      from_input.multiply(rows_of(x + at * inputs, inputs), count, {b, 0}, by_x, gates, ahead);
      const bool is_last = time + 1 == steps;
      ahead.plan(is_last ? first + count : at + rows, count, {{x, inputs}, {is_last ? start : nullptr, width}});
      from_memory.multiply(rows_of(before, width), count, {c, 0}, by_h, gates, ahead);
      for (Size row = 0; row < count; ++row) {
        Cell::forward(size, by_x + row * gates, by_h + row * gates, before + row * width, states + (at + row) * width,
                      saved ? saved + (at + row) * kSaved * size : unsaved + 0);
      }
    }
  }
}
EXPORT_AS(gru, recur<Gru>)
EXPORT_AS(lstm, recur<Lstm>)

// `grad_start` may be null.
template <class Cell>
void recur_backward(Size steps, Size rows, Size inputs, Size size, Precision precision, const float* x,
                    const float* start, const float* keep, const float* u, const float* w, const float* states,
                    const float* saved, const float* grad_states, float* grad_x, float* grad_start, float* grad_u,
                    float* grad_b, float* grad_w, float* grad_c) {
  const Size gates = Cell::kGates * size, width = Cell::kStates * size;
  LayerGradient by_x(u, inputs, gates, grad_u, grad_b, precision, false);
  LayerGradient by_h(w, size, gates, grad_w, grad_c, precision, false);
  const Size block = backward_rows(precision);
  // With few rows, several steps share a block, since a product over few rows is slow.
  const Size together = std::max<Size>(1, block / rows);
  Scratch<> all_before(block * width), grad(block * width);
  Ahead ahead;
  for (Size first = 0; first < rows; first += block) {
    const Size count = std::min(block, rows - first);
    std::fill_n(grad + 0, count * width, 0.f);
    for (Size time = steps - 1; time >= 0; --time) {
      const Size at = time * rows + first, in_block = time % together * count;
      float* before = all_before + in_block * width;
      scale_rows(before, time ? states + (at - rows) * width : start + first * width, keep + at, count, width);
      add_scaled(grad, 1, grad_states + at * width, count * width);
      for (Size row = 0; row < count; ++row) {
        Cell::backward(size, saved + (at + row) * kSaved * size, before + row * width, states + (at + row) * width,
                       grad + row * width, by_x.row(in_block + row), by_h.row(in_block + row));
      }
      const Size next = time ? at - rows : (steps - 1) * rows + first + count;
      ahead.plan(next, count,
                 {{x, inputs},
                  {grad_x, inputs},
                  {steps > 1 ? states : start, width},
                  {grad_states, width},
                  {saved, kSaved * size}});
      if (in_block == 0) {
        const Size filled = std::min(together, steps - time) * count;
        by_x.to_inputs(0, filled, {}, grad_x + at * inputs, inputs, ahead);
        by_x.add(x + at * inputs, inputs, filled, ahead);
        by_h.add(all_before, width, filled, ahead);
      }
      if (time || grad_start) {
        by_h.to_inputs(in_block, count, {grad, width}, grad, width, ahead);
        scale_rows(time ? grad + 0 : grad_start + first * width, grad, keep + at, count, width);
      }
    }
  }
}
EXPORT_AS(gru_backward, recur_backward<Gru>)
EXPORT_AS(lstm_backward, recur_backward<Lstm>)
