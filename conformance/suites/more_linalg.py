"""Linear algebra beyond ops_linalg.py: complex, singular, badly scaled and empty matrices."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from cases import Writer
from suites._operands import Case, Noisy, given, noise, record
from suites.ops_linalg import conditioned, eigh, hermitian, qr, svd

DOUBLE = (1e-11, 1e-11)


def systems(matrix: tf.Tensor, rhs: tf.Tensor) -> list[Any]:
    return [
        tf.linalg.solve(matrix, rhs, adjoint=True),
        tf.linalg.inv(matrix),
        *determinants(matrix),
    ]


def determinants(matrix: tf.Tensor) -> list[Any]:
    return [tf.linalg.det(matrix), *tf.linalg.slogdet(matrix)]


def decompositions(case: Case) -> None:
    plain_svd, plain_eigh = partial(svd, "Svd"), partial(eigh, "SelfAdjointEigV2")
    case("Qr_signs", input=noise(2, 5, 3))
    case("Qr_signs_c64", input=noise(3, 4))
    case("Cholesky_not_positive", input=given([[[1, 2], [2, 1]], [[2, 1], [1, 2]]]))
    case("Svd_wide_c64", plain_svd, input=noise(2, 3, 5), full_matrices=True)
    case("Svd_large_f64", plain_svd, input=noise(45, 33), tolerance=DOUBLE)
    low_rank = Noisy(lambda uniform: uniform(3, 6, 2) @ uniform(2, 5) * [[[1]], [[0]], [[1]]])
    case("Svd_low_rank", plain_svd, input=low_rank, full_matrices=True)
    case("SelfAdjointEigV2_c64", plain_eigh, input=hermitian(2, 5, 5, junk=1))
    case("SelfAdjointEigV2_large_f64", plain_eigh, input=noise(33, 33), tolerance=DOUBLE)
    case("SelfAdjointEigV2_zeros", plain_eigh, input=given(np.zeros((3, 3))))

    def spectra(x: tf.Tensor) -> list[tf.Tensor]:
        return [tf.linalg.svd(x, compute_uv=False), tf.linalg.eigvalsh(x)]

    extreme = Noisy(lambda u: hermitian(2, 4, 4).draw(u) * [[[1e25]], [[1e-25]]])
    case("Svd_extreme_scales", spectra, x=extreme, tolerance=(1e-4, 0))

    def of_nothing(x: tf.Tensor, tall: tf.Tensor) -> list[Any]:
        factors = [*tf.linalg.eigh(x), *tf.linalg.svd(x), *tf.linalg.qr(tall), *tf.linalg.svd(tall)]
        return [*factors, tf.linalg.cholesky(x), *systems(x, x)]

    case("Svd_empty_batch", of_nothing, x=noise(0, 3, 3), tall=noise(0, 3, 2))
    case("Svd_empty_matrices", of_nothing, x=noise(2, 0, 0), tall=noise(2, 3, 0))
    case("Qr_blocked", qr, input=conditioned(140, 131))
    case("SelfAdjointEigV2_large", plain_eigh, input=hermitian(64, 64, lowest=-3))
    case("SelfAdjointEigV2_low_rank", plain_eigh, input=given(np.ones((7, 7))))


def solvers(case: Case) -> None:
    case("MatrixSolve_c64", systems, matrix=conditioned(2, 5, 5), rhs=noise(2, 5, 3))
    case("MatrixSolve_large", systems, matrix=conditioned(40, 40), rhs=noise(40, 1))
    singular = [np.zeros((2, 2)), [[1, 2], [2, 4]], [[0, 1], [0, 2]], [[np.nan, 1], [1, 1]]]
    case("LogMatrixDeterminant_singular", determinants, matrix=given(singular))
    case("MatrixDeterminant_overflows_midway", input=given(np.diag([1e25, 1e25, 1e-25, -1e-25])))

    exchanges = [[1, 2, -1, 3, 9], [0, 0, 1, 0, 2], [9, 2, 3, -2, 1]]
    case("TridiagonalSolve_needs_pivoting", diagonals=given(exchanges), rhs=noise(5, 2))
    case("TridiagonalSolve_pivots_c64", diagonals=noise(3, 3, 4), rhs=noise(3, 4, 1))
    case("TridiagonalSolve_one_row", diagonals=given([[9], [2], [9]]), rhs=noise(1, 2))
    case("TridiagonalSolve_singular", diagonals=given(np.ones((3, 2))), rhs=noise(2, 2))
    band = noise(2, 1, 1)
    case("TridiagonalMatMul_c64", superdiag=band, maindiag=band, subdiag=band, rhs=noise(2, 1, 3))


def fourier(case: Case) -> None:
    case("FFT2D_empty_batch_c64", input=noise(0, 2, 3))
    case("IRFFT2D_any_spectrum_c64", input=noise(2, 5, 4), fft_length=[4, 6])
    case("IRFFT_one_point_c64", input=noise(2, 1), fft_length=[1])


def write(out: Writer) -> None:
    for family in (decompositions, solvers, fourier):
        family(partial(record, out, oracle="kernels"))
