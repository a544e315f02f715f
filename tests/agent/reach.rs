//! Tries something that confinement may refuse, and says how it went.

use std::net::{TcpStream, UdpSocket};
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};

use serde_json::Value;

fn verdict(worked: bool) -> &'static str {
    if worked { "ok" } else { "refused" }
}

pub fn connect(kind: &str, address: &str) -> &'static str {
    verdict(match kind {
        "tcp" => TcpStream::connect(address).is_ok(),
        "udp" => {
            UdpSocket::bind("127.0.0.1:0").and_then(|socket| socket.send_to(b"x", address)).is_ok()
        }
        _ => UnixStream::connect(address).is_ok(),
    })
}

pub fn run(command: &mut Command) -> String {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    // Keep the program's stdin open until it exits, as an MCP client would.
    let _input = child.stdin.take();
    let output = child.wait_with_output().unwrap();
    String::from_utf8(output.stdout).unwrap() + verdict(output.status.success())
}

pub fn start_server(server: &Value) -> String {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let env = server["env"]
        .as_array()
        .unwrap()
        .iter()
        .map(|pair| (text(&pair["name"]), text(&pair["value"])));
    run(Command::new(text(&server["command"]))
        .args(server["args"].as_array().unwrap().iter().map(text))
        .envs(env))
}
