//! Which windows are measured, and how their figures stand for those of all.
//!
//! An index writes each window by itself, so a measured window is exact, and only the choice of
//! windows errs. Windows are lined up by their rows and then by time, the line is cut into equal
//! stretches, and one window is drawn from each. A larger window takes up more of the line. Every
//! window's rows are known, so the weights are then adjusted until they give the true numbers of
//! windows and of rows (a regression estimator). What a line through rows and bytes leaves
//! unexplained gives the interval.

use xxhash_rust::xxh3::xxh3_64_with_seed;

/// Unless `max_rows` is given, input up to this long is measured in full.
const EXACT_ROWS: u64 = 50_000_000;
/// Fewer windows than this give no useful interval.
const MIN_WINDOWS: usize = 5;
/// Beyond this, one window would stand for nearly all.
const MAX_TILT: f64 = 30.0;

/// A window that is measured.
#[derive(Clone, Copy, Debug)]
pub(super) struct Drawn {
    /// Its position among all windows.
    pub window: usize,
    pub rows: f64,
    /// How many windows it stands for.
    pub weight: f64,
    /// The chance that it had of being drawn.
    chance: f64,
}

impl Drawn {
    /// A window that is measured for another purpose, and adds nothing to the totals.
    pub fn beside(window: usize, rows: u64) -> Self {
        Self {
            window,
            rows: rows as f64,
            weight: 0.0,
            chance: 1.0,
        }
    }
}

/// Draws from windows with these numbers of rows, and returns them in their order. The same rows
/// give the same draw.
pub(super) fn draw(rows: &[u64], max_rows: Option<u64>) -> Vec<Drawn> {
    let total: u64 = rows.iter().sum();
    let share = max_rows.unwrap_or(EXACT_ROWS.max(total / 10)) as f64 / total as f64;
    let mut count = ((rows.len() as f64 * share) as usize).max(MIN_WINDOWS);
    let drawn = |window: usize, chance: f64| Drawn {
        window,
        rows: rows[window] as f64,
        weight: chance.recip(),
        chance,
    };
    if count >= rows.len() {
        return (0..rows.len()).map(|window| drawn(window, 1.0)).collect();
    }
    // Even a window of few rows has a footer and tags to pay for.
    let length = |window: usize| rows[window] as f64 + total as f64 / rows.len() as f64 / 4.0;
    let mut line: Vec<_> = (0..rows.len()).collect();
    // Windows within a fifth or so of each other stay in order of time.
    line.sort_by_key(|&window| ((length(window).ln() * 5.0) as i64, window));
    let mut left: f64 = line.iter().map(|&window| length(window)).sum();
    let mut certain = Vec::new();
    while let Some(at) = (line.iter()).position(|&window| length(window) * count as f64 >= left) {
        let window = line.remove(at);
        certain.push(drawn(window, 1.0));
        left -= length(window);
        count = (count - 1).max(MIN_WINDOWS).min(line.len());
    }
    let stretch = left / count as f64;
    let point = |number: usize| {
        let random = xxh3_64_with_seed(&(number as u64).to_le_bytes(), total);
        (number as f64 + random as f64 / u64::MAX as f64) * stretch
    };
    let (mut sample, mut end) = (Vec::new(), 0.0);
    for &window in &line {
        end += length(window);
        // A window that holds two points leaves the second to the next one.
        if sample.len() < count && point(sample.len()) < end {
            sample.push(drawn(window, length(window) / stretch));
        }
    }
    let line_rows = line.iter().map(|&window| rows[window] as f64).sum();
    calibrate(&mut sample, line.len() as f64, line_rows);
    sample.extend(certain);
    sample.sort_by_key(|drawn| drawn.window);
    sample
}

/// The weighted mean of the rows, and the weighted sum of their squared distances from it.
fn spread(sample: &[Drawn]) -> (f64, f64) {
    let sum = |of: &dyn Fn(&Drawn) -> f64| sample.iter().map(|d| d.weight * of(d)).sum::<f64>();
    let mean = sum(&|drawn| drawn.rows) / sum(&|_| 1.0);
    (mean, sum(&|drawn| (drawn.rows - mean).powi(2)))
}

/// Tilts the weights towards larger or smaller windows until they give the true numbers of windows
/// and of rows, or as nearly as the drawn windows allow. No weight becomes negative.
fn calibrate(sample: &mut [Drawn], windows: f64, rows: f64) {
    let largest = sample.iter().map(|drawn| drawn.rows).fold(1.0, f64::max);
    let tilted = |drawn: &Drawn, tilt: f64| drawn.weight * (tilt * drawn.rows / largest).exp();
    let (mut low, mut high) = (-MAX_TILT, MAX_TILT);
    for _ in 0..50 {
        let tilt = f64::midpoint(low, high);
        let excess = |drawn: &Drawn| tilted(drawn, tilt) * (drawn.rows - rows / windows);
        match sample.iter().map(excess).sum::<f64>() {
            excess if excess.abs() < 1e-9 * rows => (low, high) = (tilt, tilt),
            excess if excess > 0.0 => high = tilt,
            _ => low = tilt,
        }
    }
    let total: f64 = sample.iter().map(|drawn| tilted(drawn, low)).sum();
    for drawn in sample {
        drawn.weight = tilted(drawn, low) * windows / total;
    }
}

/// Half the width of the 95% interval of a total, given the `bytes` of each drawn window. None if
/// all were drawn.
pub(super) fn margin(sample: &[Drawn], bytes: &[f64]) -> Option<f64> {
    let pairs = sample.iter().copied().zip(bytes.iter().copied());
    let (sample, bytes): (Vec<_>, Vec<_>) = pairs.filter(|(drawn, _)| drawn.chance < 1.0).unzip();
    let count = sample.len() as f64;
    let freedom = (count - 2.0).max(1.0);
    let pairs = || sample.iter().zip(&bytes);
    let weight: f64 = sample.iter().map(|drawn| drawn.weight).sum();
    let level = pairs().map(|(d, bytes)| d.weight * bytes).sum::<f64>() / weight;
    let (mean, squares) = spread(&sample);
    let joint = pairs().map(|(d, bytes)| d.weight * (d.rows - mean) * (bytes - level));
    let slope = joint.sum::<f64>() / squares.max(1.0);
    let variance = pairs().map(|(drawn, bytes)| {
        let miss = bytes - level - slope * (drawn.rows - mean);
        (1.0 - drawn.chance) * (drawn.weight * miss).powi(2) * count / freedom
    });
    // Student's t at 97.5%, to within 2% from three degrees of freedom on.
    let t = 1.96 + 2.37 / freedom + 3.9 / freedom.powi(2);
    // Windows that happen to be alike do not show that the unseen ones are.
    let least = 0.005 * level * weight;
    (!sample.is_empty()).then(|| (t * variance.sum::<f64>().sqrt()).max(least))
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn the_interval_covers_the_total_nineteen_times_in_twenty() {
        for skew in [0.0, 1.0, 4.0] {
            let (mut covered, mut close) = (0, 0);
            for seed in 0..1000 {
                let mut random = SmallRng::seed_from_u64(seed);
                let mut rows = |_| (5000.0 * f64::exp(skew * random.random::<f64>())) as u64;
                let rows: Vec<_> = (0..150 + seed % 100).map(&mut rows).collect();
                let bytes = rows.iter().enumerate().map(|(at, &rows)| {
                    let daily = 0.1 * (at as f64 * std::f64::consts::TAU / 24.0).sin();
                    3000.0 + rows as f64 * (1.0 + daily + random.random_range(-0.1..0.1))
                });
                let bytes: Vec<_> = bytes.collect();
                let sample = draw(&rows, Some(rows.iter().sum::<u64>() / 10));
                assert!(sample.len() <= rows.len() / 10);
                let seen: Vec<_> = sample.iter().map(|drawn| bytes[drawn.window]).collect();
                let estimate: f64 = sample.iter().zip(&seen).map(|(d, b)| d.weight * b).sum();
                let total: f64 = bytes.iter().sum();
                covered += u32::from((estimate - total).abs() <= margin(&sample, &seen).unwrap());
                close += u32::from((estimate / total - 1.0).abs() < 0.05);
            }
            assert!((930..1000).contains(&covered), "{skew}: {covered}");
            assert!(close >= 950, "{skew}: {close}");
        }
    }

    #[test]
    fn a_window_with_most_of_the_rows_is_always_measured() {
        let mut rows = vec![10; 100];
        rows[37] = 1_000_000;
        let sample = draw(&rows, Some(1000));
        assert!(sample.iter().any(|d| d.window == 37 && d.weight == 1.0));
        assert!(draw(&rows, None).iter().all(|drawn| drawn.weight == 1.0));
    }
}
