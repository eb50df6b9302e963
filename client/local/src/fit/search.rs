//! Finds the largest batch that fits, in few trials: each trial is a compile.
//!
//! Memory is nearly linear in the batch, so the trials so far predict where it meets the capacity.
//! Padding and rematerialization bend that line, and when predictions stop helping, this bisects.

/// How many predictions may fail to halve the range before bisection takes over.
const PATIENCE: u32 = 3;
/// A small batch says little about a huge one.
const MAX_GROWTH: f64 = 1024.0;

/// What one compile showed.
#[derive(Clone, Copy)]
pub struct Trial {
    pub fits: bool,
    /// The memory needed, as a share of the capacity, if the compiler told.
    pub load: Option<f64>,
}

/// The largest size up to `max` that was seen to fit, and whose successor was seen not to (unless it
/// is `max`). It is 0 if nothing fits.
pub fn largest<E>(
    start: i64,
    max: i64,
    mut attempt: impl FnMut(i64) -> Result<Trial, E>,
) -> Result<i64, E> {
    let (mut fitting, mut refused) = (0, max + 1);
    let mut loads: Vec<(f64, f64)> = Vec::new();
    let (mut size, mut misses) = (start.clamp(1, max), 0);
    loop {
        let (range, before) = (refused - fitting, fitting);
        let trial = attempt(size)?;
        *(if trial.fits { &mut fitting } else { &mut refused }) = size;
        if refused - fitting <= 1 {
            return Ok(fitting);
        }
        loads.extend(trial.load.map(|load| (size as f64, load)));
        let bounded = refused <= max;
        let helped = if bounded { 2 * (refused - fitting) <= range } else { fitting >= 2 * before };
        misses += u32::from(!helped);
        size = match prediction(&loads).filter(|_| misses < PATIENCE && trial.load.is_some()) {
            Some(predicted) => predicted.min(size as f64 * MAX_GROWTH) as i64,
            None if bounded => fitting.midpoint(refused),
            None => 2 * fitting,
        }
        .clamp(fitting + 1, refused - 1);
    }
}

/// Where the line through the last two trials reaches a load of 1.
fn prediction(loads: &[(f64, f64)]) -> Option<f64> {
    let ((size0, load0), (size1, load1)) = match *loads {
        [] => return None,
        [only] => ((0.0, 0.0), only),
        [.., first, second] => (first, second),
    };
    let slope = (load1 - load0) / (size1 - size0);
    (slope > 0.0).then(|| size1 + (1.0 - load1) / slope)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAX: i64 = 1 << 20;

    /// The answer and the number of trials, for a load that grows with the size.
    fn search(start: i64, told: bool, load: impl Fn(f64) -> f64) -> (i64, u32) {
        let mut trials = 0;
        let found = largest(start, MAX, |size| {
            trials += 1;
            let load = load(size as f64);
            Ok::<_, ()>(Trial { fits: load <= 1.0, load: told.then_some(load) })
        });
        (found.unwrap(), trials)
    }

    #[test]
    fn linear_memory_takes_four_trials() {
        assert_eq!(search(8, true, |size| 0.1 + size / 777.0), (699, 4));
    }

    #[test]
    fn bent_curves_are_still_solved_exactly() {
        let padded = |size: f64| (size / 128.0).ceil() * 0.19;
        let rematerialized = |size: f64| (size / 300.0).min(0.99).max(size / 500.5);
        for start in [1, 8, 640, 5000] {
            for told in [true, false] {
                let results = [search(start, told, padded), search(start, told, rematerialized)];
                assert_eq!(results.map(|(found, _)| found), [640, 500]);
                assert!(results.iter().all(|&(_, trials)| trials <= 21), "{results:?}");
            }
        }
    }

    #[test]
    fn the_ends_of_the_range_are_answers_too() {
        assert_eq!(search(64, true, |size| 2.0 + size / 100.0).0, 0);
        assert_eq!(search(64, true, |_| 0.5).0, MAX);
    }
}
