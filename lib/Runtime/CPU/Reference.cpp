//===- Reference.cpp - Attention and convolution, by definition -----------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Library.h"
#include "ThreadPool.h"
#include "monograph/Runtime/BFloat16.h"

#include <algorithm>
#include <array>
#include <numeric>

using namespace monograph;
using namespace monograph::runtime;
using namespace monograph::runtime::cpu;

/// Dimensions past a view's own have an extent of 1.
using Place = std::array<int64_t, 5>;

static Place extend(Shape numbers, int64_t filler) {
  Place place;
  place.fill(filler);
  std::ranges::copy(numbers, place.begin());
  return place;
}

namespace {
template <typename Element>
class View {
public:
  /// An absent view holds zeros.
  View(const fb::View *source, const Locate &locate) {
    if (!source)
      return;
    data = reinterpret_cast<Element *>(locate(source->buffer())) +
           source->offset();
    shape = extend(view(source->shape()), 1);
    strides = extend(view(source->strides()), 0);
  }

  float get(const Place &place) const { return data ? float(at(place)) : 0; }
  void set(const Place &place, double value) const {
    at(place) = Element(float(value));
  }

  /// Returns the view of a packed sequence, which stays within `positions`.
  View getSequence(int64_t offset, int64_t length, int64_t positions) const {
    View sequence = *this;
    sequence.data +=
        std::clamp<int64_t>(offset, 0, (positions - length) * strides[2]);
    return sequence;
  }

  Place shape = {};

private:
  Element &at(const Place &place) const {
    return data[std::inner_product(place.begin(), place.end(), strides.begin(),
                                   int64_t{0})];
  }

  Element *data = nullptr;
  Place strides = {};
};
} // namespace

/// Calls `action` with a value of the C++ type that stores the element.
template <typename Action>
static void dispatch(fb::ElementType element, Action action) {
  if (element == fb::ElementType::F16)
    action(_Float16());
  else if (element == fb::ElementType::BF16)
    action(BFloat16());
  else
    action(float());
}

template <typename Element>
static void attend(const fb::AttentionNode &node, const Locate &locate) {
  const std::array<View<Element>, 4> views = {{{node.query(), locate},
                                               {node.key(), locate},
                                               {node.value(), locate},
                                               {node.result(), locate}}};
  View<Element> bias(node.bias(), locate);
  int64_t heads = views[0].shape[1], queries = views[0].shape[2];
  auto getLength = [&](int32_t buffer, int64_t batch, int64_t most) {
    return buffer == -1 ? most
                        : std::clamp<int64_t>(reinterpret_cast<int32_t *>(
                                                  locate(buffer))[batch],
                                              0, most);
  };
  parallelFor(views[0].shape[0] * heads * queries, [&](int64_t row) {
    std::array<View<Element>, 4> own = views;
    auto &[query, key, value, result] = own;
    int64_t b = row / queries / heads, h = row / queries % heads,
            i = row % queries, keyHead = h / (heads / key.shape[1]);
    int64_t numQueries = getLength(node.query_lengths(), b, queries), first = 0,
            end = getLength(node.key_lengths(), b, key.shape[2]);
    if (node.packed()) {
      numQueries = std::min(numQueries, node.packed());
      end = std::min(end, node.packed());
      if (i >= numQueries)
        return;
    }
    for (size_t index = 0; uint32_t offsets : view(node.offsets())) {
      own[index] = own[index].getSequence(
          reinterpret_cast<int32_t *>(locate(offsets))[b],
          index % 3 == 0 ? numQueries : end, node.packed());
      ++index;
    }
    int64_t diagonal =
        node.key_lengths() == -1 || node.packed() ? i : i + end - numQueries;
    if (node.behind() != -1)
      first = std::max(first, diagonal - node.behind());
    if (node.ahead() != -1)
      end = std::min(end, diagonal + node.ahead() + 1);

    std::vector<double> scores, sums(value.shape[3]);
    double peak = -std::numeric_limits<double>::max(), total = 0;
    for (int64_t j = first; j < end && i < numQueries; ++j) {
      double dot = 0;
      for (int64_t f = 0; f < key.shape[3]; ++f)
        dot += query.get({b, h, i, f}) * key.get({b, keyHead, j, f});
      scores.push_back(dot * node.scale() + bias.get({b, h, i, j}));
      peak = std::max(peak, scores.back());
    }
    for (int64_t j = first; double score : scores) {
      double weight = std::exp(score - peak);
      total += weight;
      for (int64_t f = 0; f < value.shape[3]; ++f)
        sums[f] += weight * value.get({b, keyHead, j, f});
      ++j;
    }
    for (int64_t f = 0; f < value.shape[3]; ++f)
      result.set({b, h, i, f}, total == 0 ? 0 : sums[f] / total);
  });
}

void cpu::runAttention(const fb::AttentionNode &node, const Locate &locate) {
  dispatch(node.element(),
           [&]<typename Element>(Element) { attend<Element>(node, locate); });
}

/// Calls `visit` on `place` at each position within `shape`.
template <typename Visit>
static void forEachPosition(Place place, const Place &shape, Visit visit) {
  for (place[2] = 0; place[2] < shape[2]; ++place[2])
    for (place[3] = 0; place[3] < shape[3]; ++place[3])
      for (place[4] = 0; place[4] < shape[4]; ++place[4])
        visit(place);
}

/// Finds the position in the input for an offset from one in the result.
static bool slide(const fb::ConvolutionNode &node, const Place &position,
                  const Place &offset, const Place &shape, Place &found) {
  for (uint32_t axis = 0, dim = 2; axis < node.strides()->size();
       ++axis, ++dim) {
    int64_t stride = node.strides()->Get(axis),
            shift = offset[dim] * node.dilations()->Get(axis) -
                    node.padding()->Get(axis);
    if (node.transposed() && (position[dim] - shift) % stride != 0)
      return false;
    found[dim] = node.transposed() ? (position[dim] - shift) / stride
                                   : position[dim] * stride + shift;
    if (found[dim] < 0 || found[dim] >= shape[dim])
      return false;
  }
  return true;
}

template <typename Element>
static void convolve(const fb::ConvolutionNode &node, const Locate &locate) {
  View<Element> input(node.input(), locate), filter(node.filter(), locate),
      bias(node.bias(), locate), residual(node.residual(), locate),
      result(node.result(), locate);
  int64_t channels = result.shape[1],
          groups =
              (node.transposed() ? result : input).shape[1] / filter.shape[1];
  int64_t numInputs = input.shape[1] / groups, numOutputs = channels / groups;
  parallelFor(result.shape[0] * channels, [&](int64_t plane) {
    int64_t batch = plane / channels, output = plane % channels;
    forEachPosition({batch, output}, result.shape, [&](const Place &position) {
      double sum = 0;
      forEachPosition({output}, filter.shape, [&](Place weight) {
        Place source = {batch};
        if (!slide(node, position, weight, input.shape, source))
          return;
        for (int64_t channel = 0; channel < numInputs; ++channel) {
          source[1] = output / numOutputs * numInputs + channel;
          weight[0] = node.transposed() ? source[1] : output;
          weight[1] = node.transposed() ? output % numOutputs : channel;
          sum += double(input.get(source)) * filter.get(weight);
        }
      });
      sum += double(bias.get({0, output})) + residual.get(position);
      result.set(position, node.relu() && sum < 0 ? 0 : sum);
    });
  });
}

void cpu::runConvolution(const fb::ConvolutionNode &node,
                         const Locate &locate) {
  dispatch(node.element(),
           [&]<typename Element>(Element) { convolve<Element>(node, locate); });
}
