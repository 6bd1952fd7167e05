// The action heads' distributions. The reference implementations are in ops/distributions.py.
#pragma once

#include <cmath>

#include "vectors.h"

// The softmaxes of up to kLanes rows, with one row in each lane, since a row is too short to fill a vector.
class Choices {
 public:
  explicit Choices(Size size) : size_(size), shifted(size), odds(size) {}

  void read(const float* logits, Size rows) {
    for (Size k = 0; k < size_; ++k) {
      Vector column{};
      for (Size row = 0; row < rows; ++row) column[row] = logits[row * size_ + k];
      shifted[k] = column;
    }
    Vector highest = shifted[0];
    for (Size k = 1; k < size_; ++k) highest = choose(shifted[k] > highest, shifted[k], highest);
    total = mean_shifted = Vector{};
    for (Size k = 0; k < size_; ++k) {
      shifted[k] -= highest;
      odds[k] = exp(shifted[k]);
      total += odds[k];
      mean_shifted += odds[k] * shifted[k];
    }
    mean_shifted /= total;
  }

  Size checked(Size choice) const {
    if (choice < 0 || choice >= size_) throw std::out_of_range("choice");
    return choice;
  }

 private:
  Size size_;

 public:
  Scratch<Vector> shifted, odds;  // the logits less the highest, and e to the power of that
  Vector total{}, mean_shifted{};
};

inline void categorical_sample(Size rows, Size size, const float* logits, const float* uniform, Size* choice) {
  Choices choices(size);
  for (Size first = 0; first < rows; first += kLanes) {
    const Size count = std::min(kLanes, rows - first);
    choices.read(logits + first * size, count);
    const Vector reach = Rest{first, count}(uniform)*choices.total;
    Vector cumulative{};
    Mask passed{};
    for (Size k = 0; k + 1 < size; ++k) {
      cumulative += choices.odds[k];
      passed -= cumulative <= reach;
    }
    for (Size row = 0; row < count; ++row) choice[first + row] = passed[row];
  }
}
EXPORT(categorical_sample)

inline void categorical_score(Size rows, Size size, const float* logits, const Size* choice, float* log_prob,
                              float* entropy) {
  Choices choices(size);
  for (Size first = 0; first < rows; first += kLanes) {
    const Size count = std::min(kLanes, rows - first);
    choices.read(logits + first * size, count);
    for (Size row = 0; row < count; ++row) {
      const float log_total = std::log(choices.total[row]);
      log_prob[first + row] = choices.shifted[choices.checked(choice[first + row])][row] - log_total;
      entropy[first + row] = log_total - choices.mean_shifted[row];
    }
  }
}
EXPORT(categorical_score)

inline void categorical_score_backward(Size rows, Size size, const float* logits, const Size* choice,
                                       const float* grad_log_prob, const float* grad_entropy, float* grad_logits) {
  Choices choices(size);
  for (Size first = 0; first < rows; first += kLanes) {
    const Rest part{first, std::min(kLanes, rows - first)};
    choices.read(logits + first * size, part.count);
    const Vector by_log_prob = part(grad_log_prob) / choices.total, by_entropy = part(grad_entropy) / choices.total;
    for (Size k = 0; k < size; ++k) {
      const Vector grad = -choices.odds[k] * (by_log_prob + by_entropy * (choices.shifted[k] - choices.mean_shifted));
      for (Size row = 0; row < part.count; ++row) grad_logits[(first + row) * size + k] = grad[row];
    }
    for (Size row = first; row < first + part.count; ++row) {
      grad_logits[row * size + choices.checked(choice[row])] += grad_log_prob[row];
    }
  }
}
EXPORT(categorical_score_backward)

constexpr float kLogSqrt2Pi = 0.918938533f;

inline void gaussian_score(Size rows, Size size, const float* means, const float* log_deviation, const float* sample,
                           float* log_prob, float* entropy) {
  float constant = 0;
  for (Size k = 0; k < size; ++k) constant += log_deviation[k] + kLogSqrt2Pi;
  std::fill_n(log_prob, rows, -constant);
  std::fill_n(entropy, rows, constant + 0.5f * size);
  for (Size k = 0; k < size; ++k) {
    const float scale = std::exp(-log_deviation[k]);
    for (Size row = 0; row < rows; ++row) {
      const float distance = (sample[row * size + k] - means[row * size + k]) * scale;
      log_prob[row] -= distance * distance / 2;
    }
  }
}
EXPORT(gaussian_score)

inline void gaussian_score_backward(Size rows, Size size, const float* means, const float* log_deviation,
                                    const float* sample, const float* grad_log_prob, const float* grad_entropy,
                                    float* grad_means, float* grad_log_deviation) {
  for (Size k = 0; k < size; ++k) {
    const float scale = std::exp(-log_deviation[k]);
    double sum = 0;
    for (Size row = 0; row < rows; ++row) {
      const float distance = (sample[row * size + k] - means[row * size + k]) * scale;
      grad_means[row * size + k] = grad_log_prob[row] * distance * scale;
      sum += grad_log_prob[row] * (distance * distance - 1) + grad_entropy[row];
    }
    grad_log_deviation[k] = sum;
  }
}
EXPORT(gaussian_score_backward)
