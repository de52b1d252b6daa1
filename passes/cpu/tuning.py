"""The thresholds of the cost model. None changes a result by more than rounding.

Beside each stands what `benchmarks/thresholds.py` measured on two cores with AVX-512, or AVX2 for
the size of tasks: the run time with a quarter of the value, and with four times it, over that with
the value itself. The workload named is the one that changed most. `=` means that none of those
tried compiled to other code.
"""

# Fusion.
TINY_TENSOR = 9  # 2.08 lorenz_rk4, 1.71 small_lstm
"""A tensor of at most this many elements lives in scalars. A 3 x 3 matrix still does."""
RECOMPUTE_COST = 8  # 1.35 skip_gram, 1.11 springs
"""The instructions that may be spent on computing an element again, to save storing it."""
RECOMPUTE_COST_SHIFTED = 24  # =, =
"""The same for a large tensor that is read shifted, so that no loop can keep it in cache."""
MAX_CHOICES = 12  # 1.41 burgers_equation, =
"""A formula with more choices by position, from pads and concatenations, is stored."""
SHORT_REDUCTION = 4  # 0.63 chamfer_distance, 1.10 narrow_softmax
"""A reduction of at most this many terms is unrolled, which makes it a map."""
GATHER_MARGIN = 32  # =, =
"""A gather of dynamic size computes what it reads if its source is this many times larger."""
SMALL_CARRY = 1024  # =, =
"""A stencil on more elements alternates two buffers, instead of copying its carry."""
TRANSPOSE_MAX_TERMS = 64  # =, =
"""The small operands of a reduction with at most this many terms are transposed."""
TRANSPOSE_MIN_RESULTS = 8  # =, 1.15 gaussian_mixture
"""That takes this many results in a row, for vectors to run across."""
TRANSPOSE_MIN_READS = 32  # 0.99 tiny_mlp, =
"""It also takes this many reads of each element, to pay for the copy."""

# Contractions. Below these sizes, a call and its packing cost more than the kernel saves.
KERNEL_MIN_DEPTH = 4  # =, 1.02 relu_regression
"""The terms of each sum."""
KERNEL_MIN_SIDE = 8  # =, =
"""The rows or the columns, whichever are more."""
KERNEL_MIN_PRODUCTS = 20_000  # 1.03 batched_gru, =
"""The multiplications of one matrix product."""
KERNEL_MIN_MATRIX = 300  # 2.86 gaussian_mixture, =
"""The elements of the smallest of the three matrices."""
KERNEL_DEEP = 10_000  # 2.34 gaussian_mixture, =
"""With this many terms to each sum, the output may be smaller than that."""
KERNEL_MIN_WINDOWED = 2048  # =, =
"""The multiplications of a convolution, in place of the last three."""

# Loop order and clusters.
TERMS_TO_SPLIT = 32  # 1.08 tiny_mlp, =
"""A reduction is split among tasks only if it has this many terms per result."""
MIN_CHANNELS = 8  # =, =
"""Channels go outermost if there are this many for the threads to share."""
MIN_PLANE = 32  # =, =
"""Each must also have this many elements, to fill a few cache lines."""
SMALL_WINDOW = 7  # =, =
"""The loops of a window up to this size go innermost."""
DEEP_SUM = 2048  # =, =
"""A product with this many terms to each sum runs that sum outermost."""
DEEP_SUM_RESULTS = 256  # =, 1.07 softmax_loss
"""That holds if it has at most this many results."""
SHARED_ROW = 32_768  # =, =
"""Statements share an outer loop if one trip of it has at most this many points."""
SHARED_LONG_ROW = 262_144  # =, =
"""The same where there are many trips, since one task runs all of a trip."""
MANY_ROWS = 16  # =, =
"""This many trips count as many."""
MERGE_ALLOWANCE = 1.1  # 1.03 softmax_loss, 1.01 mlp
"""One nest may take this many times the instructions of two, since it saves memory traffic."""
TYPICAL_TILE = 2048  # =, =
"""The points that a tile is taken to have in that comparison."""

# Tiles and tasks.
TASK_WORK = 10_000  # 1.68 wave_equation, 1.41 heat_equation
"""The vector instructions of the smallest task, which take about 3 microseconds."""
MAX_TASKS = 32  # 1.09 narrow_softmax, 1.05 column_softmax
"""The tasks of one cluster."""
MIN_OWNED_WORK = 80  # 0.88 factorization, =
"""A trip of a scatter must take this many instructions, for skipping it to save any time."""
TERMS_PER_COPY = 16  # =, 1.10 softmax_loss
"""Each task has a copy of a shared reduction, and must add this many terms to each element."""
MAX_TILE_ROWS = 1024  # 0.99 narrow_softmax, 1.07 rosenbrock
"""The rows of a tile. Sums are taken per tile first, so this bounds their rounding error too."""
NARROW_ROW = 16  # =, =
"""With at most this many elements to a row, vectors run across the rows of a tile."""
MATVEC_ROWS = 8  # 0.72 column_softmax, 2.32 column_softmax
"""A matrix-vector product takes this many rows at once, so that they share loads of the vector."""
MINOR_SHARE = 0.01  # 1.00 transformer_block, 1.00 mlp
"""A nest with less than this share of a tile's instructions is not worth vectorizing."""

# Vectors.
ACROSS_LANES = 10  # =, =
"""The instructions that combine the lanes of an accumulator."""
LIGHT_BODY = 24  # 1.15 channel_norm, 1.45 total_variation
"""A reduction of at most this many instructions keeps four registers per sum."""
HEAVY_BODY = 160  # 1.19 norm_gelu, =
"""A body of more instructions keeps one register per value, not two."""
MANY_LOADS = 8  # 1.03 wave_equation, 1.43 heat_equation
"""So does a map with more loads, which would leave no register to compute in."""
TRANSPOSED_TRIPS = 32  # 1.05 soft_kmeans, =
"""A loop of at most this many trips may run inside the vector loop, to use up cache lines."""
MAX_SHUFFLED_STRIDE = 4  # 1.13 chamfer_distance, 0.77 narrow_softmax
"""Up to this stride, one wide load and a shuffle beat a load per lane."""
COLLAPSED_ROW = 128  # 1.03 skip_gram, 1.02 burgers_equation
"""Loops over shorter rows are collapsed into one, so that vectors are full."""
UNROLLED_TRIPS = 4  # 2.39 lennard_jones, 1.52 gaussian_mixture
"""Innermost loops of at most this many trips are unrolled."""
UNROLLED_COPIES = 16  # =, =
"""That makes at most this many copies of the body."""
MIN_OUTER_TRIPS = 16  # =, 1.02 tiny_mlp
"""It must leave this many trips for vectors to run along."""
MAX_PIECES = 6  # 1.08 burgers_equation, =
"""A loop that splits into more pieces runs them all on one copy of its body."""
JAM_COPIES = 6  # 1.07 tiny_mlp, =
"""Unroll-and-jam runs at most this many trips of an outer loop side by side."""
JAM_BODY = 9  # 1.07 tiny_mlp, 1.03 tiny_mlp
"""It takes a body of at most this many instructions, which waits for its own latency."""
JAM_MIN_TERMS = 4  # 0.98 gaussian_mixture, =
"""It takes this many terms to each sum."""
JAM_MIN_POINTS = 512  # =, =
"""It takes this many points in all."""

# Skipping work.
MIN_CANDIDATES = 8  # =, =
"""With fewer candidates to a winner, mispredicted branches cost more than skipping the losers."""
LONG_SEARCH = 512  # =, =
"""In a search of this many terms, the best so far changes seldom enough to test for it."""
HOT_BLOCK = 200  # 1.01 tiny_mlp, 0.99 sinkhorn
"""A block that runs fewer times is not worth compiling both with and without its masks."""

# Code size.
REPEATS_IN_LOOP = 16  # =, =
"""Inside a loop, equal clusters share code from this many on. Fewer are better off inlined."""
