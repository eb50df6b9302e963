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
from suites._feeds import Feed, f32, fp
from suites._one_op import Case, raw, record, regressions

ITERATIVE = (1e-3, 1e-3)  # Jacobi sweeps stop early, whatever the type.
LONG_SUMS = (1e-4, 1e-4)

DOUBLE = (1e-11, 1e-11)
Noise = Callable[..., np.ndarray]


def adjoint(matrix: np.ndarray) -> np.ndarray:
    return np.conj(np.swapaxes(matrix, -1, -2))


def conditioned(*shape: int) -> Feed:
    """Matrices with singular values spread evenly from 3 down to 1."""

    def draw(uniform: Noise) -> np.ndarray:
        u, s, vh = np.linalg.svd(uniform(*shape), full_matrices=False)
        return (u * np.linspace(3, 1, s.shape[-1])) @ vh

    return fp.from_noise(draw)


def hermitian(*shape: int, lowest: float = 1, junk: int = 0) -> Feed:
    """Eigenvalues from `lowest` to 3; noise above (junk=1) or below (-1) the diagonal."""

    def draw(uniform: Noise) -> np.ndarray:
        q = np.linalg.qr(uniform(*shape))[0]
        matrix = (q * np.linspace(lowest, 3, shape[-1])) @ adjoint(q)
        upper = np.triu(uniform(*shape), 1) * abs(junk)
        return (matrix + adjoint(matrix)) / 2 + (upper if junk > 0 else adjoint(upper))

    return fp.from_noise(draw)


def dominant(*shape: int) -> Feed:
    """Dense matrices either triangle of which is well conditioned."""
    size = shape[-1]
    return fp.from_noise(lambda uniform: uniform(*shape) / np.sqrt(size) + 2 * np.eye(size))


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
    s, u, v = raw(op, **operands)
    return (s, recomposed(u, s, v), gram(u), gram(v)) if operands.get("compute_uv", True) else s


def eigh(op: str, **operands: Any) -> Any:
    e, v = raw(op, **operands)
    return (e, recomposed(v, e, v), gram(v)) if operands.get("compute_v", True) else e


def systems(matrix: tf.Tensor, rhs: tf.Tensor) -> list[Any]:
    return [
        tf.linalg.solve(matrix, rhs, adjoint=True),
        tf.linalg.inv(matrix),
        *determinants(matrix),
    ]


def determinants(matrix: tf.Tensor) -> list[Any]:
    return [tf.linalg.det(matrix), *tf.linalg.slogdet(matrix)]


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
    case("Qr_already_triangular", qr, input=fp.of([[2, 1, 3], [0, -1, 4], [0, 0, 5]]))
    case("Qr_zero_matrix", qr, input=fp.of(np.zeros((3, 2))))
    case(
        "Svd_values_only",
        partial(svd, "Svd"),
        input=fp("246"),
        compute_uv=False,
        tolerance=ITERATIVE,
    )
    case(
        "Svd_repeated_values",
        partial(svd, "Svd"),
        input=fp.of(np.diag([1, -2, 2, 1])),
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
        "repeated_values": fp.of(np.diag([2, -1, 2, 0])),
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


def decomposition_corners(case: Case) -> None:
    plain_svd, plain_eigh = partial(svd, "Svd"), partial(eigh, "SelfAdjointEigV2")
    case("Qr_signs", input=fp("253"))
    case("Qr_signs_c64", input=fp("34"))
    case("Cholesky_not_positive", input=fp.of([[[1, 2], [2, 1]], [[2, 1], [1, 2]]]))
    case("Svd_wide_c64", plain_svd, input=fp("235"), full_matrices=True)
    case("Svd_large_f64", plain_svd, input=fp([45, 33]), tolerance=DOUBLE)
    low_rank = fp.from_noise(
        lambda uniform: uniform(3, 6, 2) @ uniform(2, 5) * [[[1]], [[0]], [[1]]]
    )
    case("Svd_low_rank", plain_svd, input=low_rank, full_matrices=True)
    case("SelfAdjointEigV2_c64", plain_eigh, input=hermitian(2, 5, 5, junk=1))
    case("SelfAdjointEigV2_large_f64", plain_eigh, input=fp([33, 33]), tolerance=DOUBLE)
    case("SelfAdjointEigV2_zeros", plain_eigh, input=fp.of(np.zeros((3, 3))))

    def spectra(x: tf.Tensor) -> list[tf.Tensor]:
        return [tf.linalg.svd(x, compute_uv=False), tf.linalg.eigvalsh(x)]

    extreme = hermitian(2, 4, 4).map(lambda pair: pair * f32.const([[[1e25]], [[1e-25]]]))
    case("Svd_extreme_scales", spectra, x=extreme, tolerance=(1e-4, 0))

    def of_nothing(x: tf.Tensor, tall: tf.Tensor) -> list[Any]:
        factors = [*tf.linalg.eigh(x), *tf.linalg.svd(x), *tf.linalg.qr(tall), *tf.linalg.svd(tall)]
        return [*factors, tf.linalg.cholesky(x), *systems(x, x)]

    case("Svd_empty_batch", of_nothing, x=fp("033"), tall=fp("032"))
    case("Svd_empty_matrices", of_nothing, x=fp("200"), tall=fp("230"))
    case("Qr_blocked", qr, input=conditioned(140, 131))
    case("SelfAdjointEigV2_large", plain_eigh, input=hermitian(64, 64, lowest=-3))
    case("SelfAdjointEigV2_low_rank", plain_eigh, input=fp.of(np.ones((7, 7))))


def solvers(case: Case) -> None:
    zero_diagonal = fp.of([[0, 2, 1], [3, 0, -1], [1, 4, 0]])
    for variant, matrix, batch, size, transposed in [
        ("one", conditioned(1, 1), (), 1, False),
        ("batch", conditioned(2, 3, 5, 5), (2, 3), 5, False),
        ("needs_pivoting", zero_diagonal, (), 3, False),
        ("adjoint", conditioned(17, 17), (), 17, True),
        ("f64", conditioned(6, 6), (), 6, False),
    ]:
        case(f"MatrixSolve_{variant}", matrix=matrix, rhs=fp([*batch, size, 2]), adjoint=transposed)
        case(f"MatrixInverse_{variant}", input=matrix, adjoint=transposed)
    for op in ("MatrixDeterminant", "LogMatrixDeterminant"):
        for variant, matrix in {
            "one": conditioned(3, 1, 1),
            "batch": conditioned(2, 3, 5, 5),
            "needs_pivoting": zero_diagonal,
            "odd_permutation": fp.of(np.eye(4)[[1, 2, 3, 0]]),
            "f64": conditioned(4, 6, 6),
        }.items():
            case(f"{op}_{variant}", input=matrix)
    case("MatrixDeterminant_singular", input=fp.of([[1, 2, 3], [2, 4, 6], [1, 0, 1]]))
    case("LogMatrixDeterminant_beyond_f32", input=fp.of(np.diag([1e9, -1e9, 1e9, 1e9, 1e9])))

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
            rhs=fp(right),
            lower=lower,
            adjoint=transposed,
        )

    # The corner entries of the off-diagonals are noise too: they must be ignored.
    for variant, batch, size in [("batch", (2, 3), 7), ("two", (), 2), ("f64", (), 9)]:
        bands = fp.from_noise(lambda uniform: uniform(*batch, 3, size) + [[0], [4], [0]])
        rhs, band = fp([*batch, size, 2]), fp([*batch, 1, size])
        case(f"TridiagonalSolve_{variant}", diagonals=bands, rhs=rhs, partial_pivoting=False)
        case(f"TridiagonalMatMul_{variant}", superdiag=band, maindiag=band, subdiag=band, rhs=rhs)


def solver_corners(case: Case) -> None:
    case("MatrixSolve_c64", systems, matrix=conditioned(2, 5, 5), rhs=fp("253"))
    case("MatrixSolve_large", systems, matrix=conditioned(40, 40), rhs=fp([40, 1]))
    singular = [np.zeros((2, 2)), [[1, 2], [2, 4]], [[0, 1], [0, 2]], [[np.nan, 1], [1, 1]]]
    case("LogMatrixDeterminant_singular", determinants, matrix=fp.of(singular))
    case("MatrixDeterminant_overflows_midway", input=fp.of(np.diag([1e25, 1e25, 1e-25, -1e-25])))

    exchanges = [[1, 2, -1, 3, 9], [0, 0, 1, 0, 2], [9, 2, 3, -2, 1]]
    case("TridiagonalSolve_needs_pivoting", diagonals=fp.of(exchanges), rhs=fp("52"))
    case("TridiagonalSolve_pivots_c64", diagonals=fp("334"), rhs=fp("341"))
    case("TridiagonalSolve_one_row", diagonals=fp.of([[9], [2], [9]]), rhs=fp("12"))
    case("TridiagonalSolve_singular", diagonals=fp.of(np.ones((3, 2))), rhs=fp("22"))
    band = fp("211")
    case("TridiagonalMatMul_c64", superdiag=band, maindiag=band, subdiag=band, rhs=fp("213"))


def fourier(case: Case) -> None:
    transform = partial(case, tolerance=LONG_SUMS)
    for suffix, size in {"": (13,), "2D": (5, 6), "3D": (3, 4, 5)}.items():
        for op in (f"FFT{suffix}", f"IFFT{suffix}"):
            transform(f"{op}_batch_c64", input=fp([2, 3, *size]))
        for variant, length in {"exact": size, "cropped": [n - 1 for n in size]}.items():
            transform(f"RFFT{suffix}_{variant}", input=fp([2, *size]), fft_length=length)

        # Spectra of real signals, since backends treat any other input differently.
        for variant, length in {"even_c64": (*size[:-1], 8), "odd_c64": (*size[:-1], 7)}.items():
            axes = range(-len(size), 0)
            spectrum = fp.from_noise(
                lambda uniform: np.fft.rfftn(uniform(2, *length).real, axes=axes)
            )
            transform(f"IRFFT{suffix}_{variant}", input=spectrum, fft_length=length)
    transform("FFT_one_point_c64", input=fp("31"))
    transform("FFT_power_of_two_c64", input=fp([256]))
    spectrum = fp.from_noise(lambda uniform: np.fft.rfft(uniform(3, 13).real))
    transform("IRFFT_cropped_c64", input=spectrum, fft_length=[7])

    double = partial(case, tpu=False)  # TPUs have no complex128 transform.
    double("FFT2D_c128", input=fp("56"))
    double("IFFT_c128", input=fp([13]))
    double("RFFT_f64", input=fp("29"), fft_length=[9], Tcomplex=tf.complex128)
    double("IRFFT_c128", input=spectrum, fft_length=[13], Treal=tf.float64)


def fourier_corners(case: Case) -> None:
    case("FFT2D_empty_batch_c64", input=fp("023"))
    case("IRFFT2D_any_spectrum_c64", input=fp("254"), fft_length=[4, 6])
    case("IRFFT_one_point_c64", input=fp("21"), fft_length=[1])


def write(out: Writer) -> None:
    for family in (decompositions, solvers, fourier):
        family(partial(record, out))
    for family in (decomposition_corners, solver_corners, fourier_corners):
        family(regressions(out))
