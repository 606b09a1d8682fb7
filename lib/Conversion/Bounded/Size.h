//===- Size.h - Symbolic sizes and their ranges -----------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_CONVERSION_BOUNDED_SIZE_H
#define MONOGRAPH_LIB_CONVERSION_BOUNDED_SIZE_H

#include "monograph/Dialect/Ops.h"

#include <cmath>
#include <map>
#include <vector>

namespace monograph::bounded {

/// A polynomial over the atoms of a `SizeContext`. A condition is a size that
/// is 0 or 1.
class Size {
public:
  /// The numbers of the atoms that are multiplied, in order.
  using Monomial = std::vector<unsigned>;
  using Terms = std::map<Monomial, int64_t>;

  Size(int64_t constant = 0) : Size({}, constant) {}
  Size(Monomial monomial, int64_t factor);

  /// No factor is 0.
  const Terms &getTerms() const { return terms; }
  std::optional<int64_t> getConstant() const;
  /// Returns the atom that is the whole of this size, if there is one.
  std::optional<unsigned> getAtom() const;

  friend Size operator+(Size lhs, const Size &rhs);
  friend Size operator*(const Size &lhs, const Size &rhs);
  friend Size operator-(const Size &size) { return size * -1; }
  friend Size operator-(const Size &lhs, const Size &rhs) { return lhs + -rhs; }
  friend auto operator<=>(const Size &, const Size &) = default;

private:
  Terms terms;
};

/// Inclusive bounds, which are whole numbers or infinite.
struct Interval {
  double min = -INFINITY;
  double max = INFINITY;

  bool isEmpty() const { return min > max; }
  Interval unite(Interval other) const {
    return {std::min(min, other.min), std::max(max, other.max)};
  }
  Interval intersect(Interval other) const {
    return {std::max(min, other.min), std::min(max, other.max)};
  }
};

/// Owns the atoms of sizes, and what is known of their values. An operation
/// folds where that knowledge allows. The sizes of a context stay valid in its
/// copies.
class SizeContext {
public:
  /// Returns an extent of an argument.
  Size getExtent(unsigned argument, unsigned dim);
  /// Returns a new unknown, which exists in a block nested `depth` deep.
  Size createUnknown(unsigned depth, Interval range);

  Size floorDiv(const Size &dividend, const Size &divisor);
  Size min(const Size &a, const Size &b);
  Size max(const Size &a, const Size &b) { return -min(-a, -b); }
  Size select(const Size &condition, const Size &a, const Size &b);
  Size isAtMost(const Size &a, const Size &b);
  Size isEqual(const Size &a, const Size &b);
  Size negate(const Size &condition);

  /// Returns `size` with `replacements` for some atoms, and folded anew.
  Size substitute(const Size &size, std::map<unsigned, Size> replacements);
  /// Returns an extent that `condition` gives in terms of others, if any.
  std::optional<std::pair<unsigned, Size>> solve(const Size &condition) const;

  Interval getRange(const Size &size) const;
  void narrow(const Size &size, Interval range);
  /// Learns from a check in a block nested `depth` deep. That says nothing of
  /// the sizes that also exist outside the block.
  void assume(const Size &condition, unsigned depth);

  /// Returns the depth of the outermost block in which `size` exists.
  unsigned getDepth(const Size &size) const;
  bool isKnownToHost(const Size &size) const;
  /// Returns a size that is known to the host as an integer or a `#mg.size`.
  mlir::Attribute getAttribute(const Size &size,
                               mlir::MLIRContext *context) const;

private:
  enum class Kind { Extent, Unknown, FloorDiv, Min, Select, NonNegative, Zero };

  struct Atom {
    Kind kind;
    std::vector<Size> operands;
    unsigned depth = 0;
    /// The steps that the host would take to compute it.
    double hostSteps = 1;
  };

  Size intern(Kind kind, std::vector<Size> operands);
  Size rebuild(const Size &size, std::map<unsigned, Size> &rebuilt);
  Size apply(Kind kind, std::vector<Size> operands);
  bool dependsOn(const Size &size, unsigned atom) const;
  double countHostSteps(const Size &size) const;
  Interval computeRange(const Atom &atom) const;
  Interval getRange(const Size::Monomial &monomial) const;
  Interval lookUp(const Size &size) const;
  mlir::Attribute getAttribute(const Atom &atom,
                               mlir::MLIRContext *context) const;

  std::vector<Atom> atoms;
  std::map<std::pair<Kind, std::vector<Size>>, unsigned> numbers;
  /// A key has no constant, no common factor, and a positive first factor.
  std::map<Size, Interval> facts;
  mutable llvm::DenseMap<unsigned, Interval> atomRanges;
};

} // namespace monograph::bounded

#endif // MONOGRAPH_LIB_CONVERSION_BOUNDED_SIZE_H
