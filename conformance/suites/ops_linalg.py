"""Matrix decompositions and solvers, and Fourier transforms.

Where a decomposition is not unique, the graph fetches only what every valid answer shares.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from cases import Writer
from suites._operands import Case, Feed, Noisy, given, noise, op_named, record

ITERATIVE = (1e-3, 1e-3)  # Jacobi sweeps stop early, whatever the type.
LONG_SUMS = (1e-4, 1e-4)
Noise = Callable[..., np.ndarray]


def adjoint(matrix: np.ndarray) -> np.ndarray:
    return np.conj(np.swapaxes(matrix, -1, -2))


def conditioned(*shape: int) -> Feed:
    """Matrices with singular values spread evenly from 3 down to 1."""

    def draw(uniform: Noise) -> np.ndarray:
        u, s, vh = np.linalg.svd(uniform(*shape), full_matrices=False)
        return (u * np.linspace(3, 1, s.shape[-1])) @ vh

    return Noisy(draw)


def hermitian(*shape: int, lowest: float = 1, junk: int = 0) -> Feed:
    """Eigenvalues from `lowest` to 3; noise above (junk=1) or below (-1) the diagonal."""

    def draw(uniform: Noise) -> np.ndarray:
        q = np.linalg.qr(uniform(*shape))[0]
        matrix = (q * np.linspace(lowest, 3, shape[-1])) @ adjoint(q)
        upper = np.triu(uniform(*shape), 1) * abs(junk)
        return (matrix + adjoint(matrix)) / 2 + (upper if junk > 0 else adjoint(upper))

    return Noisy(draw)


def dominant(*shape: int) -> Feed:
    """Dense matrices either triangle of which is well conditioned."""
    size = shape[-1]
    return Noisy(lambda uniform: uniform(*shape) / np.sqrt(size) + 2 * np.eye(size))


def gram(columns: tf.Tensor) -> tf.Tensor:
    """The identity, if the columns are orthonormal."""
    return tf.matmul(columns, columns, adjoint_a=True)


def recomposed(left: tf.Tensor, values: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
    rank = tf.shape(values)[-1]
    scaled = left[..., :rank] * tf.cast(values, left.dtype)[..., None, :]
    return tf.matmul(scaled, right[..., :rank], adjoint_b=True)


def qr(**operands: Any) -> Any:
    q, r = tf.raw_ops.Qr(**operands)
    return tf.matmul(q, r), gram(q), tf.abs(r)


def svd(op: str, **operands: Any) -> Any:
    s, u, v = op_named(op)(**operands)
    return (s, recomposed(u, s, v), gram(u), gram(v)) if operands.get("compute_uv", True) else s


def eigh(op: str, **operands: Any) -> Any:
    e, v = op_named(op)(**operands)
    return (e, recomposed(v, e, v), gram(v)) if operands.get("compute_v", True) else e


def decompositions(case: Case) -> None:
    for variant, matrix in {
        "one": hermitian(1, 1),
        "batch": hermitian(2, 3, 5, 5),
        "blocked": hermitian(131, 131),
        "reads_lower_triangle": hermitian(4, 4, junk=1),
        "f64": hermitian(7, 7),
        "c64": hermitian(2, 4, 4),
    }.items():
        case(f"Cholesky_{variant}", input=matrix)

    shapes = {"square_f64": (5, 5), "tall_batch": (2, 3, 7, 4), "wide": (3, 6), "column": (5, 1)}
    for variant, shape in shapes.items():
        for prefix in ("", "full_") if variant in ("tall_batch", "wide") else ("",):
            operands = {"input": conditioned(*shape), "full_matrices": bool(prefix)}
            case(f"Qr_{prefix}{variant}", qr, **operands)
            case(f"Svd_{prefix}{variant}", partial(svd, "Svd"), tolerance=ITERATIVE, **operands)
    case("Qr_c64", qr, input=conditioned(5, 3))
    case("Qr_already_triangular", qr, input=given([[2, 1, 3], [0, -1, 4], [0, 0, 5]]))
    case("Qr_zero_matrix", qr, input=given(np.zeros((3, 2))))
    case(
        "Svd_values_only",
        partial(svd, "Svd"),
        input=noise(2, 4, 6),
        compute_uv=False,
        tolerance=ITERATIVE,
    )
    case(
        "Svd_repeated_values",
        partial(svd, "Svd"),
        input=given(np.diag([1, -2, 2, 1])),
        tolerance=ITERATIVE,
    )

    symmetric = partial(hermitian, lowest=-4)
    eig = partial(case, build=partial(eigh, "SelfAdjointEigV2"), tolerance=ITERATIVE)
    for variant, matrix in {
        "one": symmetric(1, 1),
        "odd_batch": symmetric(2, 3, 5, 5),
        "even": symmetric(16, 16),
        "reads_lower_triangle": symmetric(4, 4, junk=1),
        "f64": symmetric(6, 6),
        "repeated_values": given(np.diag([2, -1, 2, 0])),
    }.items():
        eig(f"SelfAdjointEigV2_{variant}", input=matrix)
    eig("SelfAdjointEigV2_values_only", input=symmetric(2, 5, 5), compute_v=False)

    sweeps = {"max_iter": 30, "epsilon": 1e-6, "oracle": "xla", "tolerance": ITERATIVE}
    for variant, junk in (("lower", 1), ("upper", -1)):
        case(
            f"XlaSelfAdjointEig_{variant}",
            partial(eigh, "XlaSelfAdjointEig"),
            a=symmetric(2, 5, 5, junk=junk),
            lower=junk > 0,
            **sweeps,
        )
    for variant, shape in (("tall", (2, 5, 3)), ("wide", (3, 4))):
        case(
            f"XlaSvd_{variant}",
            partial(svd, "XlaSvd"),
            a=conditioned(*shape),
            precision_config="",
            **sweeps,
        )


def solvers(case: Case) -> None:
    zero_diagonal = given([[0, 2, 1], [3, 0, -1], [1, 4, 0]])
    for variant, matrix, batch, size, transposed in [
        ("one", conditioned(1, 1), (), 1, False),
        ("batch", conditioned(2, 3, 5, 5), (2, 3), 5, False),
        ("needs_pivoting", zero_diagonal, (), 3, False),
        ("adjoint", conditioned(17, 17), (), 17, True),
        ("f64", conditioned(6, 6), (), 6, False),
    ]:
        case(
            f"MatrixSolve_{variant}", matrix=matrix, rhs=noise(*batch, size, 2), adjoint=transposed
        )
        case(f"MatrixInverse_{variant}", input=matrix, adjoint=transposed)
    for op in ("MatrixDeterminant", "LogMatrixDeterminant"):
        for variant, matrix in {
            "one": conditioned(3, 1, 1),
            "batch": conditioned(2, 3, 5, 5),
            "needs_pivoting": zero_diagonal,
            "odd_permutation": given(np.eye(4)[[1, 2, 3, 0]]),
            "f64": conditioned(4, 6, 6),
        }.items():
            case(f"{op}_{variant}", input=matrix)
    case("MatrixDeterminant_singular", input=given([[1, 2, 3], [2, 4, 6], [1, 0, 1]]))
    case("LogMatrixDeterminant_beyond_f32", input=given(np.diag([1e9, -1e9, 1e9, 1e9, 1e9])))

    for variant, left, right, lower, transposed in [
        ("lower", (5, 5), (5, 3), True, False),
        ("upper", (2, 5, 5), (2, 5, 1), False, False),
        ("lower_adjoint_f64", (4, 4), (4, 4), True, True),
        ("upper_adjoint_c64", (4, 4), (4, 3), False, True),
        ("broadcast", (2, 1, 4, 4), (3, 4, 2), True, False),
        ("blocked", (131, 131), (131, 2), False, True),
    ]:
        case(
            f"MatrixTriangularSolve_{variant}",
            matrix=dominant(*left),
            rhs=noise(*right),
            lower=lower,
            adjoint=transposed,
        )

    # The corner entries of the off-diagonals are noise too: they must be ignored.
    for variant, batch, size in [("batch", (2, 3), 7), ("two", (), 2), ("f64", (), 9)]:
        bands = Noisy(lambda uniform: uniform(*batch, 3, size) + [[0], [4], [0]])
        rhs, band = noise(*batch, size, 2), noise(*batch, 1, size)
        case(f"TridiagonalSolve_{variant}", diagonals=bands, rhs=rhs, partial_pivoting=False)
        case(f"TridiagonalMatMul_{variant}", superdiag=band, maindiag=band, subdiag=band, rhs=rhs)


def fourier(case: Case) -> None:
    transform = partial(case, tolerance=LONG_SUMS)
    for suffix, size in {"": (13,), "2D": (5, 6), "3D": (3, 4, 5)}.items():
        for op in (f"FFT{suffix}", f"IFFT{suffix}"):
            transform(f"{op}_batch_c64", input=noise(2, 3, *size))
        for variant, length in {"exact": size, "cropped": [n - 1 for n in size]}.items():
            transform(f"RFFT{suffix}_{variant}", input=noise(2, *size), fft_length=length)

        # Spectra of real signals, since backends treat any other input differently.
        for variant, length in {"even_c64": (*size[:-1], 8), "odd_c64": (*size[:-1], 7)}.items():
            axes = range(-len(size), 0)
            spectrum = Noisy(lambda uniform: np.fft.rfftn(uniform(2, *length).real, axes=axes))
            transform(f"IRFFT{suffix}_{variant}", input=spectrum, fft_length=length)
    transform("FFT_one_point_c64", input=noise(3, 1))
    transform("FFT_power_of_two_c64", input=noise(256))
    spectrum = Noisy(lambda uniform: np.fft.rfft(uniform(3, 13).real))
    transform("IRFFT_cropped_c64", input=spectrum, fft_length=[7])

    double = partial(case, tpu=False)  # TPUs have no complex128 transform.
    double("FFT2D_c128", input=noise(5, 6))
    double("IFFT_c128", input=noise(13))
    double("RFFT_f64", input=noise(2, 9), fft_length=[9], Tcomplex=tf.complex128)
    double("IRFFT_c128", input=spectrum, fft_length=[13], Treal=tf.float64)


def write(out: Writer) -> None:
    for family in (decompositions, solvers, fourier):
        family(partial(record, out))
