//! Says how to turn on user namespaces, by what has turned them off.

use std::fs;
use std::path::Path;

use crate::helper_path;

pub fn fix() -> Option<String> {
    let program = helper_path().unwrap_or_else(|_| "/path/to/agentprism".into());
    let read = |path: &str| fs::read_to_string(path).ok().map(|text| text.trim().to_owned());
    Some(choose(read, &program))
}

fn choose(read: impl Fn(&str) -> Option<String>, program: &Path) -> String {
    let is = |name: &str, value: &str| {
        read(&format!("/proc/sys/{}", name.replace('.', "/"))).is_some_and(|now| now == value)
    };
    let set = |system: &str, name: &str, value: &str| {
        format!(
            "{name} turns them off, as on {system}. As root, run:\n\
             echo '{name} = {value}' > /etc/sysctl.d/60-agentprism.conf && sysctl --system"
        )
    };
    let has_filter = read("/proc/self/status").is_some_and(|status| status.contains("Seccomp:\t2"));
    if is("kernel.unprivileged_userns_clone", "0") {
        set("Debian 10 and Arch's hardened kernel", "kernel.unprivileged_userns_clone", "1")
    } else if is("user.max_user_namespaces", "0") {
        set("RHEL 7 and hardened later releases", "user.max_user_namespaces", "15000")
    } else if is("kernel.apparmor_restrict_unprivileged_userns", "1") {
        format!(
            "AppArmor keeps them from programs with no profile, as on Ubuntu 24.04 and later. As root, run:\n\
             echo 'abi <abi/4.0>, profile agentprism \"{}\" flags=(unconfined) {{ userns, }}' > /etc/apparmor.d/agentprism\n\
             apparmor_parser -r /etc/apparmor.d/agentprism",
            program.display()
        )
    } else if has_filter {
        "A seccomp filter refuses them. Start a Docker container with `--security-opt seccomp=unconfined \
         --security-opt apparmor=unconfined`, and a systemd service without RestrictNamespaces"
            .to_owned()
    } else {
        "Use a kernel that was built with CONFIG_USER_NS, and run agentprism outside any chroot"
            .to_owned()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_cause_has_its_own_fix() {
        for (file, text, expected) in [
            ("kernel/unprivileged_userns_clone", "0", "'kernel.unprivileged_userns_clone = 1'"),
            ("user/max_user_namespaces", "0", "'user.max_user_namespaces = 15000'"),
            ("kernel/apparmor_restrict_unprivileged_userns", "1", "\"/bin/it\" flags=(unconfined)"),
            ("self/status", "Seccomp:\t2", "seccomp=unconfined"),
            ("user/max_user_namespaces", "100", "CONFIG_USER_NS"),
        ] {
            let read = |path: &str| path.ends_with(file).then(|| text.to_owned());
            assert!(super::choose(read, "/bin/it".as_ref()).contains(expected), "{file}");
        }
    }
}
