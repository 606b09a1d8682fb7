//===- Matmul.cpp - Matrix products on the CPU ----------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// After Goto and van de Geijn, "Anatomy of High-Performance Matrix
// Multiplication". A task computes one tile of the result. For each stretch of
// k, it packs its parts of the operands into panels of the type that sums are
// kept in. That takes care of strides, edges and narrow floats, so that the
// inner kernel, whose sums stay in registers, has one form. No sum depends on
// the number of threads.
//
//===----------------------------------------------------------------------===//

#include "Library.h"
#include "ThreadPool.h"
#include "monograph/Runtime/BFloat16.h"

#include <algorithm>
#include <cstring>
#include <numbers>

using namespace monograph;
using namespace monograph::runtime;

static constexpr int64_t vectorBytes = 32;
static constexpr int64_t panelRows = 6;
static constexpr int64_t tileRows = 96, tileColumns = 128, tileDepth = 256;
static constexpr double leastParallelWork = 1 << 17;

template <typename Sum>
static constexpr int64_t panelColumns = 2 * vectorBytes / sizeof(Sum);

namespace {
template <typename Sum>
struct alignas(64) Scratch {
  Sum lhs[tileRows * tileDepth];
  Sum rhs[tileColumns * tileDepth];
  Sum sums[tileRows * tileColumns];
};

struct Problem {
  const fb::MatmulNode &node;
  const char *lhs, *rhs, *bias, *residual;
  char *result;
};
} // namespace

template <typename Sum>
static Scratch<Sum> &getScratch() {
  thread_local auto scratch = std::make_unique<Scratch<Sum>>();
  return *scratch;
}

/// Packs `count` rows or columns into panels of `Width`, each with k outermost.
template <int64_t Width, typename Sum, typename Element>
static void pack(Sum *panel, const Element *source, int64_t count,
                 int64_t stride, int64_t depth, int64_t depthStride) {
  for (int64_t first = 0; first < count; first += Width) {
    int64_t width = std::min(Width, count - first);
    for (int64_t k = 0; k < depth; ++k, panel += Width) {
      const Element *line = source + first * stride + k * depthStride;
      if (width == Width && stride == 1)
        for (int64_t i = 0; i < Width; ++i)
          panel[i] = Sum(line[i]); // NOLINT(*-signed-char-*): it is a number
      else
        for (int64_t i = 0; i < Width; ++i)
          panel[i] = i < width ? Sum(line[i * stride]) : 0;
    }
  }
}

template <typename Sum>
[[gnu::always_inline]] static inline void
multiplyPanels(Scratch<Sum> &scratch, int64_t rows, int64_t columns,
               int64_t depth) {
  using Vector [[gnu::vector_size(vectorBytes), gnu::may_alias]] = Sum;
  for (int64_t column = 0; column < columns; column += panelColumns<Sum>) {
    const auto *rhs = reinterpret_cast<Vector *>(scratch.rhs + column * depth);
    for (int64_t row = 0; row < rows; row += panelRows) {
      const Sum *lhs = scratch.lhs + row * depth;
      Vector sums[panelRows][2] = {};
      for (int64_t k = 0; k < depth; ++k) {
#pragma GCC unroll 6
        for (int64_t i = 0; i < panelRows; ++i) {
          sums[i][0] += lhs[k * panelRows + i] * rhs[2 * k];
          sums[i][1] += lhs[k * panelRows + i] * rhs[2 * k + 1];
        }
      }
#pragma GCC unroll 6
      for (int64_t i = 0; i < panelRows; ++i) {
        auto *total = reinterpret_cast<Vector *>(
            scratch.sums + (row + i) * tileColumns + column);
        total[0] += sums[i][0];
        total[1] += sums[i][1];
      }
    }
  }
}

template <typename Sum>
[[gnu::target("avx2,fma")]] static void
multiplyPanelsWithAVX2(Scratch<Sum> &scratch, int64_t rows, int64_t columns,
                       int64_t depth) {
  multiplyPanels(scratch, rows, columns, depth);
}

template <typename Element>
static Element *locate(const char *buffer, const fb::Matrix &matrix,
                       int64_t batch, int64_t row, int64_t column) {
  return reinterpret_cast<Element *>(const_cast<char *>(buffer)) +
         matrix.offset() + batch * matrix.batch_stride() +
         row * matrix.row_stride() + column * matrix.column_stride();
}

template <typename Sum>
static Sum activate(fb::Activation activation, Sum x) {
  if (activation == fb::Activation::None)
    return x;
  if (activation == fb::Activation::Relu)
    return x < 0 ? 0 : x;
  constexpr double cubic = 0.044715,
                   slope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return Sum(0.5 * x * (1 + std::tanh(slope * (x + cubic * x * x * x))));
}

template <typename Operand, typename Result>
static void computeTile(const Problem &problem, int64_t batch, int64_t row,
                        int64_t column) {
  using Sum = std::conditional_t<sizeof(Result) < sizeof(float), float, Result>;
  const fb::MatmulNode &node = problem.node;
  const fb::Matrix &lhs = *node.lhs(), &rhs = *node.rhs();
  int64_t rows = std::min(tileRows, node.m() - row);
  int64_t columns = std::min(tileColumns, node.n() - column);
  bool hasAVX2 =
      __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");

  Scratch<Sum> &scratch = getScratch<Sum>();
  std::fill_n(scratch.sums, std::min(rows + panelRows, tileRows) * tileColumns,
              0);
  for (int64_t k = 0; k < node.k(); k += tileDepth) {
    int64_t depth = std::min(tileDepth, node.k() - k);
    pack<panelRows>(scratch.lhs,
                    locate<Operand>(problem.lhs, lhs, batch, row, k), rows,
                    lhs.row_stride(), depth, lhs.column_stride());
    pack<panelColumns<Sum>>(
        scratch.rhs, locate<Operand>(problem.rhs, rhs, batch, k, column),
        columns, rhs.column_stride(), depth, rhs.row_stride());
    if (hasAVX2)
      multiplyPanelsWithAVX2(scratch, rows, columns, depth);
    else
      multiplyPanels(scratch, rows, columns, depth);
  }

  const auto *bias = reinterpret_cast<const Result *>(problem.bias);
  for (int64_t i = 0; i < rows; ++i) {
    auto *line =
        locate<Result>(problem.result, *node.result(), batch, row + i, column);
    const Result *residual =
        problem.residual ? locate<Result>(problem.residual, *node.result(),
                                          batch, row + i, column)
                         : nullptr;
    for (int64_t j = 0; j < columns; ++j) {
      Sum sum = scratch.sums[i * tileColumns + j] +
                (bias ? Sum(bias[column + j]) : 0);
      line[j] = Result(
          activate(node.activation(), residual ? sum + Sum(residual[j]) : sum));
    }
  }
}

static auto chooseTileFunction(const fb::MatmulNode &node) {
  bool widens = node.result()->element() == fb::ElementType::F32;
  switch (node.lhs()->element()) {
  case fb::ElementType::F16:
    return widens ? computeTile<_Float16, float>
                  : computeTile<_Float16, _Float16>;
  case fb::ElementType::BF16:
    return widens ? computeTile<BFloat16, float>
                  : computeTile<BFloat16, BFloat16>;
  case fb::ElementType::I8:
    // Unsigned sums wrap, to the same bits.
    return computeTile<int8_t, uint32_t>;
  case fb::ElementType::F64:
    return computeTile<double, double>;
  default:
    return computeTile<float, float>;
  }
}

void cpu::runMatmul(const fb::MatmulNode &node, const Locate &locate) {
  auto locateOptional = [&](int32_t buffer) {
    return buffer == -1 ? nullptr : locate(buffer);
  };
  Problem problem = {node,
                     locate(node.lhs()->buffer()),
                     locate(node.rhs()->buffer()),
                     locateOptional(node.bias()),
                     locateOptional(node.residual()),
                     locate(node.result()->buffer())};
  auto *compute = chooseTileFunction(node);
  int64_t down = (node.m() + tileRows - 1) / tileRows;
  int64_t across = (node.n() + tileColumns - 1) / tileColumns;
  auto runTile = [&](int64_t tile) {
    compute(problem, tile / down / across, tile % down * tileRows,
            tile / down % across * tileColumns);
  };
  int64_t tiles = node.batch() * down * across;
  if (double(node.batch()) * node.m() * node.n() * node.k() >=
      leastParallelWork)
    return parallelFor(tiles, runTile);
  for (int64_t tile = 0; tile < tiles; ++tile)
    runTile(tile);
}
