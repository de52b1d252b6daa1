"""What each op is, by its name. Passes ask here, as in `op.name in traits.PURE`.

Upstream's ops are listed below, since the bindings do not expose their traits. An `ad` op lists
its own traits in its declaration.
"""

from typing import Any


class Trait:
    """A set of op names. `arith.*` stands for a dialect, and `math.is*` for a prefix."""

    def __init__(self, *members: "str | Trait") -> None:
        """Each string may hold several names. Another trait stands for all that have it."""
        self._names: set[str] = set()
        self._prefixes: tuple[str, ...] = ()
        self._wider: list[Trait] = []
        self._answers: dict[str, bool] = {}
        for member in members:
            if isinstance(member, Trait):
                member._wider.append(self)
                self.add(*member._names, *(f"{prefix}*" for prefix in member._prefixes))
            else:
                self.add(*member.split())

    def add(self, *names: str) -> None:
        self._names.update(name for name in names if not name.endswith("*"))
        self._prefixes += tuple(name[:-1] for name in names if name.endswith("*"))
        self._answers.clear()
        for trait in self._wider:
            trait.add(*names)

    def __contains__(self, name: Any) -> bool:
        if (answer := self._answers.get(name)) is None:
            answer = self._answers[name] = name in self._names or name.startswith(self._prefixes)
        return answer


# Arithmetic.

ELEMENTARY = Trait("math.*")
"""A function that a C library would provide."""
ELEMENTWISE = Trait("arith.*", ELEMENTARY)
"""Computes on scalars, and on vectors and tensors element by element."""
SUM = Trait("arith.addf arith.subf")
PRODUCT = Trait("arith.mulf arith.divf math.fma")
"""Multiplies or divides its first operand by its second."""
MAXIMUM = Trait("arith.maximumf arith.maxnumf")
EXTREMUM = Trait(MAXIMUM, "arith.minimumf arith.minnumf")
SKIPS_NAN = Trait("arith.maxnumf arith.minnumf")
PRECISION_CHANGE = Trait("arith.extf arith.truncf")
FLOAT_CONVERSION = Trait(PRECISION_CHANGE, "arith.sitofp arith.uitofp arith.fptosi arith.fptoui")
"""Converts a number to or from a float."""
BITCAST = Trait("arith.bitcast tensor.bitcast vector.bitcast")
KEEPS_ZERO = Trait(SUM, PRECISION_CHANGE, "arith.negf")
"""Gives zero if all its operands are zero."""
KEEPS_NAN = Trait(KEEPS_ZERO, PRODUCT, "vector.broadcast")
"""Gives NaN if any operand is NaN."""
CHOICE = Trait("arith.select vector.shuffle vector.insert vector.extract")
"""Passes on some elements of its operands, and ignores the others."""
SIGNED_DIVISION = Trait(
    "arith.divsi arith.ceildivsi arith.floordivsi arith.remsi",
    "index.divs index.ceildivs index.floordivs index.rems",
)
INTEGER_DIVISION = Trait(
    SIGNED_DIVISION, "arith.divui arith.ceildivui arith.remui index.divu index.ceildivu index.remu"
)
TRAPPING = Trait(INTEGER_DIVISION, "math.ipowi")
"""Arithmetic that is an error for some operands."""
OFFSET = Trait("arith.addi arith.subi arith.index_cast")
"""Gives different integers for different values of one operand."""
SIZE_ARITHMETIC = Trait(
    "arith.constant arith.addi arith.subi arith.muli arith.max* arith.min* arith.index_cast*",
    "arith.select arith.cmpi tensor.dim affine.*",
)
"""What sizes are computed with."""
ONE_INSTRUCTION = Trait("arith.* math.abs* math.copysign math.fma math.floor math.ceil math.is*")
"""Arithmetic that needs no polynomial or iteration."""

# Control flow.

LOOP = Trait("scf.for scf.while")
BRANCH = Trait("scf.if scf.index_switch")
CONTROL_FLOW = Trait(LOOP, BRANCH)
"""Runs its regions one after another, and passes values through them as `analysis.flow` says."""
PARALLEL_LOOP = Trait("scf.forall scf.parallel")
STRUCTURED_CONTROL = Trait("scf.*")
JUMP = Trait("cf.br cf.cond_br cf.switch")
CALL = Trait("func.call func.call_indirect")
NAMES_FUNCTIONS = Trait("func.call func.constant")
"""Has function symbols among its attributes."""

# Tensors and buffers.

LINALG = Trait("linalg.*")
LINALG_BODY = Trait("linalg.index linalg.yield")
VECTOR = Trait("vector.*")
SIZE_QUERY = Trait("tensor.dim tensor.rank memref.dim")
"""Reads the shape of its first operand, and none of its elements."""
BUFFER_ALLOCATION = Trait("memref.alloc memref.alloca")
ALLOCATION = Trait(BUFFER_ALLOCATION, "tensor.empty tensor.splat tensor.generate")
"""Makes a tensor or buffer, whose dynamic sizes are its last operands."""
CAST = Trait("tensor.cast memref.cast")
REGROUPING = Trait(
    "tensor.collapse_shape tensor.expand_shape memref.collapse_shape memref.expand_shape"
)
RESHAPE = Trait(CAST, REGROUPING)
"""A view of all the elements of its first operand, in the same order."""
SLICE = Trait("tensor.extract_slice memref.subview")
VIEW = Trait(
    RESHAPE,
    SLICE,
    "memref.assume_alignment memref.extract_strided_metadata memref.reinterpret_cast",
    "memref.reshape memref.transpose memref.view",
)
"""Its first result refers to the storage of its first operand."""
ELEMENT_READ = Trait("tensor.extract memref.load")
PARTIAL_READ = Trait("tensor.extract tensor.extract_slice")
"""Reads a part of the tensor that is its first operand, at the positions that follow."""
SPARSE_READ = Trait(PARTIAL_READ)
"""Reads some elements of the tensor that is its first operand."""
INSERTION = Trait("tensor.insert tensor.insert_slice")
"""Puts its first operand into its second, at the positions that follow."""
UPDATE = Trait(INSERTION)
"""Returns a tensor with a part replaced, which is best done in place."""
ASSEMBLY = Trait("tensor.concat tensor.pad tensor.from_elements tensor.yield")
"""Builds a tensor of pieces."""
LOAD = Trait("memref.load vector.load")
STORE = Trait("memref.store vector.store")
SAME_BUFFER = Trait("memref.cast memref.assume_alignment memref.memory_space_cast")
"""Returns the buffer that it is given, under another type."""
REGION_EXIT = Trait("scf.yield scf.condition affine.yield memref.alloca_scope.return")
READS_ONLY = Trait(
    STRUCTURED_CONTROL,
    REGION_EXIT,
    VIEW,
    SAME_BUFFER,
    LOAD,
    SIZE_QUERY,
    "affine.for affine.load arith.select memref.rank memref.prefetch memref.dealloc",
    "bufferization.clone bufferization.to_tensor",
)
"""Writes none of the buffers among its operands."""
WRITES_SECOND = Trait(
    STORE, "affine.store memref.copy memref.atomic_rmw bufferization.materialize_in_destination"
)
EXPOSES_ADDRESS = Trait("memref.extract_* builtin.unrealized_conversion_cast ptr.*")
LOW_LEVEL = Trait("memref.* bufferization.* llvm.* affine.for affine.if affine.parallel")
"""Has no rules, and is raised to tensors, `scf` and `arith` first."""
SHAPE_PRESERVING = Trait(CAST, ELEMENTWISE, UPDATE)
"""Its result has the shape of an operand: see `analysis.shapes`."""

# Effects. An op with none of these traits may do anything, and runs exactly as often as written.

PURE = Trait(
    ELEMENTWISE,
    STRUCTURED_CONTROL,
    JUMP,
    LINALG_BODY,
    "complex.* index.* tensor.* tosa.* affine.apply affine.max affine.min ub.poison",
    "func.constant func.func func.return builtin.unrealized_conversion_cast",
    "bufferization.alloc_tensor vector.broadcast vector.extract vector.insert",
)
"""Only returns values, apart from what its regions do. So does a linalg op on tensors."""
CHECK = Trait("cf.assert")
"""May stop the program. It must stay, and may be repeated."""
HIDDEN_MEMORY = Trait("ml_program.* llvm.*")
"""May touch memory that is no memref."""

# Derivatives.

LINEAR = Trait(KEEPS_ZERO, LINALG, STRUCTURED_CONTROL, "arith.select tensor.*")
"""Only moves, chooses and adds floats, apart from what its regions do."""
PIECEWISE_LINEAR = Trait(EXTREMUM, "math.absf")
RECOMPUTABLE = Trait(
    ONE_INSTRUCTION,
    LINALG,
    CHECK,
    "tensor.* affine.* index.* math.fpowi scf.if scf.yield ub.poison func.constant",
)
"""Costs no more to compute again than to save, unless it reduces."""
