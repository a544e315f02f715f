//! Stands in for another system: one with an older kernel, or with other files in `/etc`.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc;

use super::World;

/// Makes a system call do nothing and return `errno`, in this thread and in all that it starts. An
/// `errno` of 0 makes the call seem to succeed.
#[cfg(target_os = "linux")]
pub fn answer_call(call: i64, errno: i32) {
    use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

    let (rules, answer) = ([(call, Vec::new())].into(), SeccompAction::Errno(errno as u32));
    let arch = std::env::consts::ARCH.try_into().unwrap();
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, answer, arch).unwrap();
    seccompiler::apply_filter(&BpfProgram::try_from(filter).unwrap()).unwrap();
}

pub fn without_namespaces() {
    #[cfg(target_os = "linux")]
    answer_call(libc::SYS_unshare, libc::EPERM);
}

/// Imitates an old kernel, which has no Landlock, no `openat2` and none of the newer mount calls.
pub fn without_landlock() {
    #[cfg(target_os = "linux")]
    for call in [
        libc::SYS_mount_setattr,
        libc::SYS_open_tree,
        libc::SYS_openat2,
        libc::SYS_landlock_create_ruleset,
    ] {
        answer_call(call, libc::ENOSYS);
    }
}

impl World {
    /// Runs the binary as root in a namespace whose `/etc` has these files. Host names are looked
    /// up only in its `hosts` file, never by DNS.
    pub fn with_etc(self, files: &[(&str, &str)]) -> Self {
        let usual = [
            ("nsswitch.conf", "hosts: files\npasswd: files\n"),
            ("passwd", "admin:x:0:0::/:/bin/sh\n"),
            ("hosts", "127.0.0.1 localhost\n"),
        ];
        usual
            .iter()
            .chain(files)
            .for_each(|(name, text)| drop(self.write(&format!("../etc/{name}"), text)));
        self.sh("/bin/chmod -R go-w ../etc");
        self.mounting("etc", "/etc")
    }

    /// The binary sees a machine that has this much memory free, until `set_free_memory` changes it.
    pub fn with_free_memory(self, megabytes: u64) -> Self {
        self.write("../meminfo", "");
        self.set_free_memory(megabytes);
        self.mounting("meminfo", "/proc/meminfo")
    }

    /// Overwrites the file in place and at the same length, so that no reader finds it empty.
    pub fn set_free_memory(&self, megabytes: u64) {
        let text = format!("MemTotal: 99999999 kB\nMemAvailable: {:8} kB\n", megabytes << 10);
        let mut file = fs::File::options().write(true).open(self.path("meminfo")).unwrap();
        file.write_all(text.as_bytes()).unwrap();
    }

    fn mounting(mut self, name: &str, over: &str) -> Self {
        let start =
            format!("/bin/mount --bind '{}' {over} && exec \"$@\"", self.path(name).display());
        self.wrapper =
            ["/usr/bin/unshare", "-Urm", "/bin/sh", "-c", &start, "sh"].map(str::to_owned).into();
        self
    }

    /// Runs a copy of the binary in which `other` replaces `text`. The two must be equally long.
    pub fn with_binary_changed(mut self, text: &str, other: &str) -> Self {
        let (binary, copy) = (self.command(&[]).get_program().to_owned(), self.path("changed"));
        self.sh(&format!(
            "LC_ALL=C sed 's|{text}|{other}|g' {binary:?} > {copy:?}; chmod +x {copy:?}"
        ));
        self.wrapper =
            ["/bin/sh", "-c", &format!("exec {copy:?} \"$@\"")].map(str::to_owned).into();
        self
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.project().join(name)).unwrap()
    }
}

/// An HTTP server on loopback. It accepts `CONNECT`, so it can also stand in for a proxy.
pub struct Site {
    /// As in `127.0.0.1:1234`.
    pub address: String,
    pub port: u16,
    heads: mpsc::Receiver<String>,
}

impl Site {
    pub fn saying(text: &'static str) -> Self {
        Self::serving(move |_| ("200 OK".to_owned(), text.into()))
    }

    /// `answer` gets a request's head, and gives the status with any headers, and the body.
    pub fn serving(answer: impl Fn(&str) -> (String, Vec<u8>) + Send + 'static) -> Self {
        let (listener, (sender, heads)) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
        let address = listener.local_addr().unwrap();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let mut lines =
                    BufReader::new(stream.try_clone().unwrap()).lines().map_while(Result::ok);
                loop {
                    let head = Vec::from_iter(lines.by_ref().take_while(|line| !line.is_empty()))
                        .join("\n");
                    let _ = sender.send(head.clone());
                    if head.starts_with("CONNECT") {
                        let _ = stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n");
                        continue;
                    }
                    let (status, body) = answer(&head);
                    let head = format!(
                        "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n",
                        body.len()
                    );
                    let _ = stream.write_all(&[head.as_bytes(), &body].concat());
                    break;
                }
            }
        });
        Self { address: address.to_string(), port: address.port(), heads }
    }

    /// The request line and headers of each request since this method was last called.
    pub fn requests(&self) -> Vec<String> {
        self.heads.try_iter().collect()
    }
}
