use insta::assert_snapshot;

use crate::notation::check;

#[test]
fn a_real_transform_keeps_half_of_the_spectrum() {
    let graph = "
        x = f32[2,8]
        y = RFFT(x, [8])";
    assert_snapshot!(check(graph), @r"
    ENTRY main.4 {
      parameter.1 = f32[2,8] parameter(0)
      fft.2 = c64[2,5] fft(parameter.1), fft_type=RFFT, fft_length={8}
      ROOT tuple.3 = (c64[2,5]) tuple(fft.2)
    }
    ");
}

#[test]
fn a_triangular_system_is_one_instruction() {
    let graph = "
        a = f32[3,3]
        b = f32[3,2]
        y = MatrixTriangularSolve(a, b)";
    assert_snapshot!(check(graph), @r"
    ENTRY main.5 {
      parameter.1 = f32[3,3] parameter(0)
      parameter.2 = f32[3,2] parameter(1)
      triangular-solve.3 = f32[3,2] triangular-solve(parameter.1, parameter.2)
      ROOT tuple.4 = (f32[3,2]) tuple(triangular-solve.3)
    }
    ");
}
