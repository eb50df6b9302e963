//! Discrete Fourier transforms of the last one, two or three axes.

use tpubridge_hlo::Fourier;

use crate::prelude::*;

pub fn register(ops: &mut Registry) {
    for (rank, [fft, ifft, rfft, irfft]) in [
        (1, ["FFT", "IFFT", "RFFT", "IRFFT"]),
        (2, ["FFT2D", "IFFT2D", "RFFT2D", "IRFFT2D"]),
        (3, ["FFT3D", "IFFT3D", "RFFT3D", "IRFFT3D"]),
    ] {
        ops.add(fft, move |op| complex(op, Fourier::Fft, rank));
        ops.add(ifft, move |op| complex(op, Fourier::Ifft, rank));
        ops.add(rfft, move |op| real(op, Fourier::Rfft, rank));
        ops.add(irfft, move |op| real(op, Fourier::Irfft, rank));
    }
}

fn complex(op: &Op, kind: Fourier, rank: usize) -> Lowered {
    let x = op.ranked_at_least("input", rank)?;
    Ok(if x.count() == 0 { x } else { x.fft(kind, &x.dims()[x.rank() - rank..]) }.into())
}

/// The input is cropped to `fft_length`, but never padded; an empty one gives zeros.
fn real(op: &Op, kind: Fourier, rank: usize) -> Lowered {
    let (x, lengths) = (op.ranked_at_least("input", rank)?, op.const_dims("fft_length")?);
    require!(lengths.len() == rank, "`fft_length` is {lengths:?}, but must have {rank} elements");
    let signal = [&x.dims()[..x.rank() - rank], &lengths].concat();
    let mut spectrum = signal.clone();
    if let Some(last @ 1..) = spectrum.last_mut() {
        *last = *last / 2 + 1;
    }
    let (input, output, dtype) = match kind {
        Fourier::Rfft => (signal, spectrum, op.dtype_attr("Tcomplex")?),
        _ => (spectrum, signal, op.dtype_attr("Treal")?),
    };
    require!(
        x.dims().iter().zip(&input).all(|(&has, &needs)| has == 0 || has >= needs),
        "`fft_length` is {lengths:?}, which needs an input of at least {input:?}, but it is {x}"
    );
    if x.count() == 0 || lengths.contains(&0) {
        return Ok(op.hlo().zeros(dtype, &output).into());
    }
    let cropped = x.slice(&input.iter().map(|&size| [0, size, 1]).collect::<Vec<_>>());
    Ok(cropped.fft(kind, &lengths).into())
}
