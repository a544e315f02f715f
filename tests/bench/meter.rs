//! Measures a server and its helper processes. Agents are their children, and are left out.

use std::time::{Duration, Instant};

use crate::support::gauges::{children, field};

#[derive(Default)]
pub struct Sample {
    pub wall_ms: f64,
    pub cpu_ms: f64,
    pub peak_mb: f64,
    pub written_mb: f64,
}

impl Sample {
    /// The wall time since `start`, and all that the server and its helpers have used in their
    /// lives.
    pub fn since(start: Instant, server: u32) -> Self {
        let mut sample = Self::timed(start.elapsed());
        for pid in children(server).into_iter().chain([server]) {
            sample.cpu_ms += cpu_time(pid).as_secs_f64() * 1e3;
            sample.peak_mb += field(pid, "status", "VmHWM:") as f64 * 1024.0 / 1e6;
            sample.written_mb += field(pid, "io", "write_bytes:") as f64 / 1e6;
        }
        sample
    }

    pub fn timed(wall: Duration) -> Self {
        Self { wall_ms: wall.as_secs_f64() * 1e3, ..Self::default() }
    }

    /// The mean of `times` calls of `work`.
    pub fn of(server: u32, times: u32, mut work: impl FnMut()) -> Self {
        let (before, start) = (Self::since(Instant::now(), server), Instant::now());
        (0..times).for_each(|_| work());
        let (after, times) = (Self::since(start, server), f64::from(times));
        Self {
            wall_ms: after.wall_ms / times,
            cpu_ms: (after.cpu_ms - before.cpu_ms) / times,
            peak_mb: after.peak_mb,
            written_mb: (after.written_mb - before.written_mb) / times,
        }
    }
}

#[cfg(not(target_os = "linux"))]
pub fn cpu_time(_pid: u32) -> Duration {
    panic!("the benchmarks need Linux");
}

/// Reads the process's CPU clock, since `/proc` counts only hundredths of a second.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
pub fn cpu_time(pid: u32) -> Duration {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: each call writes one value, through a pointer to a local of that type.
    let failed = unsafe {
        libc::clock_getcpuclockid(pid as i32, &mut clock) != 0
            || libc::clock_gettime(clock, &mut time) != 0
    };
    assert!(!failed, "process {pid} has no clock");
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
