//! What agentprism itself costs, beside the floor of each case. `docs/reference/performance.md` has the
//! method, and `cargo xtask bench` runs this.

#[allow(dead_code, unused_imports)]
#[path = "../e2e/support/mod.rs"]
mod support;

mod cases;
mod cluster;
mod meter;
mod worktrees;

use crate::cases::Case;
use crate::meter::Sample;

const SAMPLES: usize = 5;

fn median(samples: &[Sample], figure: fn(&Sample) -> f64) -> f64 {
    let mut values: Vec<_> = samples.iter().map(figure).collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn main() {
    let filter = std::env::args().skip(1).find(|arg| !arg.starts_with('-')).unwrap_or_default();
    if filter == "cluster" {
        return cluster::measure();
    }
    println!("| Case | Time, ms | Floor, ms | Processor, ms | Peak memory, MB | Written, MB |");
    println!("|---|--:|--:|--:|--:|--:|");
    for Case { name, measure, floor } in
        cases::ALL.into_iter().filter(|case| case.name.contains(&filter))
    {
        // Alternate between the case and its floor, so that a slow spell of the machine affects
        // both.
        let (samples, floors): (Vec<_>, Vec<_>) =
            (0..SAMPLES).map(|_| (measure(), floor())).unzip();
        println!(
            "| {name} | {:.1} | {:.1} | {:.1} | {:.0} | {:.1} |",
            median(&samples, |sample| sample.wall_ms),
            median(&floors, |sample| sample.wall_ms),
            median(&samples, |sample| sample.cpu_ms),
            median(&samples, |sample| sample.peak_mb),
            median(&samples, |sample| sample.written_mb),
        );
    }
}
