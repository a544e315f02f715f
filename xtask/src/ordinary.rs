//! Runs a command as on a system that cannot confine: with no Landlock and no user namespaces.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;

use anyhow::Context;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

pub fn run(command: &[OsString], keep_namespaces: bool) -> anyhow::Result<()> {
    let (program, args) = command.split_first().context("name a command")?;
    let of_namespaces = (!keep_namespaces).then_some((libc::SYS_unshare, libc::EPERM));
    for (call, error) in
        of_namespaces.into_iter().chain([(libc::SYS_landlock_create_ruleset, libc::ENOSYS)])
    {
        let filter = SeccompFilter::new(
            BTreeMap::from([(call, Vec::new())]),
            SeccompAction::Allow,
            SeccompAction::Errno(error as u32),
            std::env::consts::ARCH.try_into()?,
        )?;
        seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?;
    }
    Err(crate::workspace::command(program).args(args).exec().into())
}
