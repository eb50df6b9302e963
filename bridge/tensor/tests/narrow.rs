//! Types of a byte or less. The expected bits are those of JAX's `ml_dtypes`.

use tpubridge_tensor::{Dtype, Literal};

const VALUES: [f64; 9] = [0.3, -1.0625, 1e-3, 17.0, 250.0, 470.0, 1e9, -0.0, f64::NAN];
const FLOATS: [(&str, [u8; 9], f64); 8] = [
    ("f4e2m1fn", [1, 10, 0, 7, 7, 7, 7, 8, 8], 6.0),
    ("f8e3m4", [19, 177, 0, 112, 112, 112, 112, 128, 120], 15.5),
    ("f8e4m3", [42, 184, 1, 88, 120, 120, 120, 128, 124], 240.0),
    ("f8e4m3fn", [42, 184, 1, 88, 120, 127, 127, 128, 127], 448.0),
    ("f8e4m3fnuz", [50, 192, 1, 96, 128, 128, 128, 0, 128], 240.0),
    ("f8e4m3b11fnuz", [74, 216, 8, 120, 128, 128, 128, 0, 128], 30.0),
    ("f8e5m2", [53, 188, 20, 76, 92, 95, 124, 128, 126], 57344.0),
    ("f8e5m2fnuz", [57, 192, 24, 80, 96, 99, 128, 0, 128], 57344.0),
];

#[test]
fn floats_round_to_the_nearest_and_overflow_in_their_own_way() {
    for (name, bits, greatest) in FLOATS {
        let dtype = Dtype::from_name(name).unwrap();
        assert_eq!(Literal::vector(dtype, VALUES).bytes()[..], bits, "{name}");
        assert_eq!(dtype.max_finite().to_f64(), greatest, "{name}");
    }
}

#[test]
fn every_number_is_written_as_it_was_read() {
    for dtype in FLOATS.map(|(name, ..)| Dtype::from_name(name).unwrap()) {
        for bits in 0..=u8::MAX >> (8 - dtype.bits()) {
            let read = Literal::from_bytes(dtype, &[], vec![bits]).unwrap();
            assert!(read.get(0).to_f64().is_nan() || Literal::scalar(dtype, read.get(0)) == read);
        }
    }
}

#[test]
fn the_table_gives_the_limits_of_the_wide_floats() {
    assert_eq!(Dtype::F16.max_finite().to_f64(), 65504.0);
    assert_eq!(Dtype::F32.max_finite().to_f64(), f32::MAX.into());
    assert_eq!(Dtype::F64.max_finite().to_f64(), f64::MAX);
    assert_eq!(Dtype::BF16.min_positive(), f32::MIN_POSITIVE.into());
    assert_eq!(Dtype::C128.min_positive(), f64::MIN_POSITIVE);
}

#[test]
fn integers_wrap_within_the_low_bits_of_a_byte() {
    let values = Literal::vector(Dtype::S4, [7, 8, -1]);
    assert_eq!((values.to_i64s(), &values.bytes()[..]), (vec![7, -8, -1], &[7, 8, 15][..]));
    assert_eq!(Literal::vector(Dtype::U2, [3, 4]).to_i64s(), [3, 0]);
}
