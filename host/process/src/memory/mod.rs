//! How much more memory this process and its children may take.

#[cfg(target_os = "linux")]
mod cgroups;
pub mod heaps;

use sysinfo::{MemoryRefreshKind, System};

pub struct MemoryGauge {
    system: Option<System>,
    #[cfg(target_os = "linux")]
    cgroups: cgroups::Cgroups,
}

impl MemoryGauge {
    /// The gauge reads only the kernel's own figures, so it never waits for a disk.
    pub fn of_this_process() -> Self {
        Self {
            system: System::new().ok(),
            #[cfg(target_os = "linux")]
            cgroups: cgroups::Cgroups::of_this_process(),
        }
    }

    /// The least that the machine or any of the process's cgroups has left, if the system says.
    pub fn free_bytes(&mut self) -> Option<u64> {
        let free = self.system.as_mut().and_then(|system| {
            system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
            (system.total_memory() > 0).then(|| system.available_memory())
        });
        #[cfg(target_os = "linux")]
        let free = free.into_iter().chain(self.cgroups.free_bytes()).min();
        free
    }
}
