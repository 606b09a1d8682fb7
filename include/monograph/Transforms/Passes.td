//===- Passes.td - The compiler's passes -------------------*- tablegen -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_TRANSFORMS_PASSES_TD
#define MONOGRAPH_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

// A pass that also takes IR with `?` extents.
class InputPass<string name> : Pass<name, "::mlir::ModuleOp"> {
  let dependentDialects = [
    "::monograph::MonographDialect", "::mlir::arith::ArithDialect",
    "::mlir::math::MathDialect", "::mlir::ml_program::MLProgramDialect",
    "::mlir::scf::SCFDialect"];
}

class MonographPass<string name> : InputPass<name> {
  let baseClass = "::monograph::StaticShapePass";
}

def SetTarget : InputPass<"mg-set-target"> {
  let summary = "Say which device the module is for";
  let description = [{
    Sets `mg.target`, which every cost model reads. A size that is not given is
    that of the architecture's best-known device. A module that is already
    scheduled keeps its target, and is refused for another architecture.
  }];
  let options = [
    Option<"name", "name", "std::string", [{"cpu"}], "cpu, or a GPU such as sm_90">,
    Option<"multiprocessors", "multiprocessors", "int64_t", "0",
           "The device's multiprocessors">,
    Option<"sharedBytes", "shared-bytes", "int64_t", "0",
           "The most shared memory that a block may have">,
    Option<"cudnn", "cudnn", "bool", "true", "Let work go to cuDNN">];
}

def HoistPools : InputPass<"mg-hoist-pools"> {
  let summary = "Turn pool markers into an annotation on each allocating op";
  let description = [{
    Checks that `mg.mempool.begin` and `mg.mempool.end` pair up within each
    block, sets `mg.pool` on every op between them that makes a tensor or calls
    a function, and erases the markers. The innermost region wins.
  }];
}

def InlineCalls : InputPass<"mg-inline-calls"> {
  let summary = "Inline every call, and refuse recursion";
  let description = [{
    Only the public functions remain. Inlined ops that name no pool take the
    pool of their call.
  }];
}

def BoundShapes : InputPass<"mg-bound-shapes"> {
  let summary = "Give every `?` extent a static capacity";
  let description = [{
    A bound comes from `mg.bounds` on an argument, from the arithmetic that
    gives a size, or from a check in the block where the size arises. Stages
    then run over the capacity, and their dead points change nothing. A check of
    the arguments' shapes alone moves to the host. So that the cost follows the
    sizes in use, a switch picks one of several copies of a function's body,
    each with the capacities of one bucket of sizes.
  }];
  let dependentDialects = [
    "::monograph::MonographDialect", "::mlir::arith::ArithDialect",
    "::mlir::math::MathDialect", "::mlir::scf::SCFDialect", "::mlir::tensor::TensorDialect"];
  let options = [
    Option<"buckets", "buckets", "unsigned", "0",
           "How many buckets to make, or 0 to go by their cost">];
}

def ConvertToStages : InputPass<"mg-convert-to-stages"> {
  let summary = "Rewrite the input as stages and mg control flow on tensors";
  let description = [{
    Scalars become tensors of rank 0, but a branch or loop that makes only
    scalars becomes one stage. State and the random generator become values
    that are loaded once and stored once. Indexing and integer division get
    their checks. Whatever cannot be compiled is reported here.
  }];
}

def Simplify : MonographPass<"mg-simplify"> {
  let summary = "Simplify stages, branches and loops";
  let description = [{
    Merges equal stages, and removes copies, dead code, carries that never
    change and branches on constants. Cheap scalar results of a branch become
    selects. The pipeline runs this in place of `canonicalize`, which
    miscompiles some `scf.while` loops in MLIR 22.
  }];
}

def FuseControlFlow : MonographPass<"mg-fuse-control-flow"> {
  let summary = "Run branches and loops on a few scalars inside one kernel";
  let description = [{
    A branch or loop in which every tensor has one element becomes one stage.
    The pipeline runs this under `cond=auto`.
  }];
}

def OrderScatters : MonographPass<"mg-order-scatters"> {
  let summary = "Make scatters whose places may repeat give one result";
  let description = [{
    If the module is `mg.deterministic`, such a scatter sorts its updates by
    their places. Then the last replacement wins, and floats are added in a set
    order. Otherwise `mg.unordered` notes the first.
  }];
}

def ExpandSort : MonographPass<"mg-expand-sort"> {
  let summary = "Rewrite sorts as stages";
  let description = [{
    A merge sort, which keeps only as much of each run as the result can need.
  }];
}

def ExpandSample : MonographPass<"mg-expand-sample"> {
  let summary = "Rewrite sampling as stages and loops";
  let description = [{
    Nothing is sorted. A search finds the `top_k`th score, and an element that
    is picked outside `top_p` is ruled out with all that rank behind it.
  }];
}

def ExpandScan : MonographPass<"mg-expand-scan"> {
  let summary = "Rewrite scans as stages";
  let description = [{
    A row is scanned in short blocks, and then so are the blocks' totals.
  }];
}

def ExpandLinearAlgebra : MonographPass<"mg-expand-linear-algebra"> {
  let summary = "Write factorizations and triangular solves as stages";
  let description = [{
    Each takes a step for each column, in which all elements are updated at
    once. A few steps are written out, so that they can share a kernel, and more
    run in a loop.
  }];
  let options = [
    Option<"maxUnrolled", "max-unrolled", "int64_t", "16", "The most steps that are written out">];
}

def FuseConvolutions : MonographPass<"mg-fuse-convolutions"> {
  let summary = "Give convolutions to cuDNN, with what follows them";
  let description = [{
    A batch norm is folded into the filter, and a bias, a residual and a ReLU
    join the call. In 16 bits, the channels of its operands come last, and stay
    so in the stages that follow. The few channels of an image are made up to
    enough by taking the pixels of a stride together.
  }];
  let options = [
    Option<"minProducts", "min-products", "int64_t", "1 << 22",
           "The fewest multiplications that are worth a library call">];
}

def ExpandConvolution : MonographPass<"mg-expand-convolution"> {
  let summary = "Rewrite convolutions as stages";
  let description = [{
    Each becomes one sum of products, which may then run as a matrix product.
  }];
}

def RecognizeAttention : MonographPass<"mg-recognize-attention"> {
  let summary = "Rewrite a product, a softmax and a product as attention";
  let description = [{
    The scores may be scaled, biased and masked on the way, and must be needed
    nowhere else.
  }];
  let options = [
    Option<"minScores", "min-scores", "int64_t", "1 << 14",
           "The fewest scores that are worth it">];
}

def BucketAttention : MonographPass<"mg-bucket-attention"> {
  let summary = "Make attention cost what the keys in use cost";
  let description = [{
    Where a mask ends at a position that is known only on the device, as in a
    cache, the rest of the block becomes a switch on the number of keys in use.
    Each arm attends to a longer prefix of them.
  }];
}

def FuseAttention : MonographPass<"mg-fuse-attention"> {
  let summary = "Give attention to cuDNN";
  let description = [{
    A mask is taken apart into a band around the diagonal, a mask of keys and
    whatever else. If it is a band only for some data, a branch tests that and
    falls back on a dense bias. An `mg.packed_attention` that is small, or that
    cuDNN cannot take, becomes an `mg.attention`. A few queries of many keys
    become heads of one query each, whose keys cuDNN shares out among blocks.
  }];
  let options = [
    Option<"minProducts", "min-products", "int64_t", "1 << 22",
           "The fewest multiplications that are worth a library call">];
}

def TileAttention : MonographPass<"mg-tile-attention"> {
  let summary = "Keep the memory of attention linear in its length";
  let description = [{
    Attention with many scores becomes a loop over tiles of its queries.
  }];
  let options = [
    Option<"maxScores", "max-scores", "int64_t", "1 << 24",
           "The most scores in a tile, unless that has too few queries">];
}

def ExpandAttention : MonographPass<"mg-expand-attention"> {
  let summary = "Rewrite attention as stages";
  let description = [{
    The stages are cut so that a block of threads can keep one query's scores on
    chip. A long row of keys is split across blocks.
  }];
}

def InlineStages : MonographPass<"mg-inline-stages"> {
  let summary = "Compute the elements of maps where they are read";
  let description = [{
    A view, which only rearranges or widens elements, is inlined into all its
    readers. Any other map is inlined if that repeats no work.
  }];
  let options = [
    Option<"viewsOnly", "views-only", "bool", "false", "Inline only views">];
}

def SelectLibraryCalls : MonographPass<"mg-select-library-calls"> {
  let summary = "Choose how each matrix product runs";
  let description = [{
    Gives each product an `mg.product`, unless it has one, and turns those for
    a library into `mg.gemm`. One that a residual, a ReLU or a GELU joins
    becomes an `mg.library_call`. A small one with long sums becomes a batch of
    parts, and a reduction of those.
  }];
  let options = [
    Option<"minProducts", "min-products", "int64_t", "1 << 23",
           "The fewest multiplications that are worth a library call">];
}

def ForwardScatters : MonographPass<"mg-forward-scatters"> {
  let summary = "Let stages read around the update of a slice";
  let description = [{
    A reader of a tensor in which one slice was replaced, such as a cache, takes
    that slice from its source and the rest from the old tensor. It then need
    not wait for the update, which happens later.
  }];
}

def SplitComponents : MonographPass<"mg-split-components"> {
  let summary = "Compute a stack of a few tensors one component at a time";
  let description = [{
    Code for a system of equations stacks a few components, computes on the
    stack, and takes it apart again. Each such map becomes one map a component,
    so that all have the same rows and can share a kernel. So does such a carry
    of a loop.
  }];
}

def ShapeReductions : MonographPass<"mg-shape-reductions"> {
  let summary = "Cut reductions so that they fuse and fill the device";
  let description = [{
    A reduction that is only read in slices becomes one reduction a slice. A
    long one with few results becomes a partial and a final reduction, and so
    does a shorter one that only decides whether a loop goes on. A product of 17
    to 32 rows whose tiles would not fill the device becomes a batch of shorter
    ones, which its readers add up.
  }];
}

def FormKernels : MonographPass<"mg-form-kernels"> {
  let summary = "Group stages into kernels";
  let description = [{
    Joins a stage with its producers wherever a block of threads can keep to its
    own rows, or can repeat the producer, and that is predicted to be faster.
  }];
}

def Bufferize : MonographPass<"mg-bufferize"> {
  let summary = "Give each tensor a buffer, with as few copies as possible";
  let description = [{
    The arms of a branch write their results to the same buffers, and a loop's
    carries are updated in place. Independent ops are reordered where that saves
    a copy or lowers the peak of memory. A merged buffer takes the pool of the
    first tensor in it that names one. A function's results become its last
    arguments.
  }];
}

def MergeLaunches : MonographPass<"mg-merge-launches"> {
  let summary = "Let small kernels ride along with independent ones";
  let description = [{
    Moves each run into the first launch that follows all that it depends on, as
    long as that adds little to the peak of memory, or nothing if a pool has a
    budget.
  }];
}

def MakeResident : InputPass<"mg-make-resident"> {
  let summary = "Keep small loops in one kernel";
  let description = [{
    Puts a loop, with all the branches and loops in it, in an `mg.resident` if
    that would run it faster than a graph does. In a cluster or a grid, the
    number of blocks is that for which work and exchanges take the least time. A
    module on tensors is first taken to the buffered level.
  }];
  let options = [
    Option<"always", "always", "bool", "false",
           "Take every loop that can be resident, on any target">,
    Option<"scope", "scope", "::monograph::Scope", "::monograph::Scope::Block",
           "The most that may run a loop, or with always, what does", [{::llvm::cl::values(
             clEnumValN(::monograph::Scope::Block, "block", "One block"),
             clEnumValN(::monograph::Scope::Cluster, "cluster", "A cluster of blocks"),
             clEnumValN(::monograph::Scope::Grid, "grid", "Up to a block for each multiprocessor"))}]>];
}

def ForwardCopies : MonographPass<"mg-forward-copies"> {
  let summary = "Take small copies off the critical path";
  let description = [{
    Until a small copy's source is overwritten, its readers read that instead. A
    copy that had a launch to itself then joins the last launch before it is
    needed. Resident nodes are left alone, as is a module that has a budget.
  }];
}

def LowerCond : InputPass<"mg-lower-cond"> {
  let summary = "Lower branches and loops to conditional nodes or guards";
  let description = [{
    The arms of a branch merge their outputs by writing the same buffers, so a
    module on tensors is first taken to the buffered level. The launch that
    computes a predicate also sets the handles.
  }];
  let options = [
    Option<"cond", "cond", "::monograph::CondLowering",
           "::monograph::CondLowering::Paired", "How to lower control flow",
           "::monograph::getCondLoweringValues()">];
}

def AlternateBuffers : MonographPass<"mg-alternate-buffers"> {
  let summary = "Let a resident loop's carry take turns between two buffers";
  let description = [{
    A carry that blocks read from device memory is computed in a second buffer
    and copied back, and the blocks must meet before and after the copy. This
    repeats a short body of launches with the two buffers swapped, and copies
    only after the loop, if it ends on an odd trip. A module that has a budget is
    left alone.
  }];
}

def AgreeRanks : MonographPass<"mg-agree-ranks"> {
  let summary = "Make all ranks take the same path through collectives";
  let description = [{
    A conditional node that holds a collective is steered by the least value
    that any rank of its groups has for it, and a rank that wanted another value
    faults. The ranks also agree at the end on whether any has faulted. So a
    fault, the trip limit or a cancellation on one ends the call on all.
  }];
}

def PlanMemory : InputPass<"mg-plan-memory"> {
  let summary = "Give each buffer an offset in its pool's arena";
  let description = [{
    Narrows each `mg.alloc` to its first use, adds an `mg.dealloc` after its
    last, and places the buffers so that they are safe in program order.
    `mg-order-nodes` then adds the edges that keep them safe in any order. A
    module on tensors is first taken to the graph level.
  }];
}

def OrderNodes : MonographPass<"mg-order-nodes"> {
  let summary = "Give each node the edges that its reads and writes need";
  let description = [{
    Orders two nodes if one writes bytes, or a handle, that the other touches.
    Edges that follow from others are left out.
  }];
}

def Schedule : InputPass<"mg-schedule"> {
  let summary = "Decide all that the kernel emitter obeys";
  let description = [{
    Gives each kernel an `mg.grid`, each of its stages an `mg.tiling`,
    `mg.places` and `mg.barriers`, and each run its `mg.early`, with or without
    `mg.prefetch`. A resident node gets its holds, its exchanges and the order of
    its runs. What is already there is kept. A kernel is copied if its runs need
    different schedules. A module that names no target gets the CPU.
  }];
}

def VerifyPlan : MonographPass<"mg-verify-plan"> {
  let summary = "Check that a planned graph cannot overwrite live bytes";
  let description = [{
    Checks the memory rule, and that conflicting nodes are ordered, from the
    graph's edges alone. If the module is scheduled, it also checks the early
    loads, the barriers, the places in shared memory and the target's limits. It
    shares no code with the passes that made these choices.
  }];
}

def PrintMemoryProfile : InputPass<"mg-print-memory-profile"> {
  let summary = "Print the bytes in use around each op";
  let description = [{
    Works on tensors, fused or not, and on buffers. A view allocates nothing and
    keeps its owner alive.
  }];
  let options = [
    Option<"start", "start", "int64_t", "0", "The bytes in use beforehand">];
}

#endif // MONOGRAPH_TRANSFORMS_PASSES_TD
