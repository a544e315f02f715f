//! Whom the daemon serves over HTTP.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::{DaemonWorld, McpClient, PATIENCE, assert_has};

struct Site {
    port: u16,
    token: String,
}

impl Site {
    fn start(world: &DaemonWorld, flags: &[&str]) -> Self {
        assert_eq!(world.cli(&[&["daemon", "start"], flags].concat()).code, Some(0));
        let url = world.cli(&["daemon", "url"]).stdout;
        let address = url.trim().strip_prefix("http://127.0.0.1:").unwrap();
        let (port, token) = address.split_once("/mcp?token=").unwrap();
        Self { port: port.parse().unwrap(), token: token.to_owned() }
    }

    /// Posts `initialize`, and returns the whole response. `Host` is the daemon's address, unless
    /// `headers` has one.
    fn post(&self, path: &str, headers: &[&str]) -> String {
        let params = McpClient::introduction();
        let body = json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params})
            .to_string();
        let (host, length) =
            (format!("Host: 127.0.0.1:{}", self.port), format!("Content-Length: {}", body.len()));
        let mut headers = headers.to_vec();
        if !headers.iter().any(|header| header.starts_with("Host")) {
            headers.push(&host);
        }
        headers.extend([
            &length,
            "Content-Type: application/json",
            "Accept: application/json, text/event-stream",
            "Connection: close",
        ]);
        let request = format!("POST {path} HTTP/1.1\r\n{}\r\n\r\n{body}", headers.join("\r\n"));

        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        response
    }

    #[track_caller]
    fn check(&self, path: &str, headers: &[&str], status: u16, part: &str) {
        assert_has(self.post(path, headers), &[&format!("HTTP/1.1 {status} "), part]);
    }

    fn bearer(&self) -> String {
        format!("Authorization: Bearer {}", self.token)
    }
}

#[test]
fn only_the_token_opens_it() {
    let world = DaemonWorld::new();
    let site = Site::start(&world, &[]);
    let shorter = format!("Authorization: Bearer {}", &site.token[1..]);
    for (path, headers) in [
        ("/mcp", &[][..]),
        ("/healthz", &[]),
        ("/mcp?token=", &[]),
        ("/mcp?token=wrong", &[]),
        ("/mcp", &["Authorization: Bearer "]),
        ("/mcp", &[shorter.as_str()]),
    ] {
        site.check(path, headers, 401, "agentprism daemon url");
    }
    assert_eq!(world.daemon()["sessions"], 0);
    site.check("/mcp", &[&site.bearer()], 200, "serverInfo");
    site.check(&format!("/mcp?token={}", site.token), &[], 200, "serverInfo");
    site.check("/healthz", &[&site.bearer()], 200, "agentprism-daemon");
    site.check("/other", &[&site.bearer()], 404, "/mcp");
}

#[test]
fn a_foreign_origin_or_host_is_refused_even_with_the_token() {
    let world = DaemonWorld::new();
    world.write(
        "../home/.agentprism/config.toml",
        "[daemon]\nallowed_origins = ['https://ours.example']",
    );
    let site = Site::start(&world, &[]);
    let (bearer, port) = (site.bearer(), site.port);
    for origin in ["https://foreign.example", "http://localhost.foreign.example", "null", ""] {
        site.check("/mcp", &[&bearer, &format!("Origin: {origin}")], 403, "allowed_origins");
    }
    for host in
        [&format!("foreign.example:{port}"), &format!("localhost.example:{port}"), "localhost"]
    {
        site.check("/mcp", &[&bearer, &format!("Host: {host}")], 403, "loopback");
    }
    for header in [
        "Origin: https://ours.example",
        "Origin: http://localhost:6274",
        &format!("Host: localhost:{port}"),
    ] {
        site.check("/mcp", &[&bearer, header], 200, "serverInfo");
    }
}

#[test]
fn it_takes_another_port_when_its_own_is_taken() {
    let world = DaemonWorld::new();
    let holder = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let taken = holder.local_addr().unwrap().port();
    let site = Site::start(&world, &["--port", &taken.to_string()]);
    assert_ne!(site.port, taken);
    site.check("/mcp", &[&site.bearer()], 200, "serverInfo");
}

#[test]
fn no_other_user_can_reach_its_socket_or_its_token() {
    let world = DaemonWorld::new();
    let folder = world.database().with_file_name("daemon");
    std::fs::create_dir_all(&folder).unwrap();
    std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o777)).unwrap();
    Site::start(&world, &[]);
    for path in [folder.join("token"), folder.join("daemon.log"), folder] {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{}", path.display());
    }
}
