//! Whom `agentprism acp-server --http` serves, and for how long.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::process::Child;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::support::{PATIENCE, World, assert_has, wait_until};

const UPGRADE: [&str; 4] = [
    "Connection: Upgrade",
    "Upgrade: websocket",
    "Sec-WebSocket-Version: 13",
    "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==",
];

struct Server {
    process: Child,
    port: u16,
    query: String,
}

fn message(method: &str) -> String {
    json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": {"protocolVersion": 1}})
        .to_string()
}

impl Server {
    fn start(world: &World, flags: &[&str]) -> Self {
        let mut process = world
            .command(&[&["acp-server", "--http", "--port", "0"], flags].concat())
            .spawn()
            .unwrap();
        let url = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let (port, rest) = url.strip_prefix("http://127.0.0.1:").unwrap().split_once('/').unwrap();
        Self {
            process,
            port: port.parse().unwrap(),
            query: rest.split_once('?').unwrap().1.to_owned(),
        }
    }

    /// Sends a request, and returns the response's head and the open stream. `$` in the request
    /// line stands for the query string that holds the token.
    fn open(&self, line: &str, headers: &[&str], body: &str) -> (String, BufReader<TcpStream>) {
        let host = format!("Host: 127.0.0.1:{}", self.port);
        let host =
            headers.iter().all(|header| !header.starts_with("Host")).then_some(host.as_str());
        let headers: String =
            headers.iter().copied().chain(host).map(|header| format!("{header}\r\n")).collect();
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let (line, length) = (line.replace('$', &self.query), body.len());
        stream
            .write_all(
                format!("{line} HTTP/1.1\r\n{headers}Content-Length: {length}\r\n\r\n{body}")
                    .as_bytes(),
            )
            .unwrap();
        let mut stream = BufReader::new(stream);
        let head: Vec<_> =
            (&mut stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
        (head.join("\n"), stream)
    }

    fn post(&self, path: &str, headers: &[&str], method: &str) -> String {
        let headers = [headers, &["Content-Type: application/json", "Connection: close"]].concat();
        let (mut response, mut stream) =
            self.open(&format!("POST {path}"), &headers, &message(method));
        response.push('\n');
        stream.read_to_string(&mut response).unwrap();
        response
    }

    /// Opens an ACP connection, and returns its `acp-connection-id` header.
    fn connect(&self) -> String {
        let response = self.post("/acp/backends/test?$", &[], "initialize");
        response.lines().find(|line| line.starts_with("acp-connection-id")).unwrap().to_owned()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

#[test]
fn only_the_token_opens_it_and_each_refusal_is_a_protocol_error() {
    let world = World::new();
    let server = Server::start(&world, &[]);
    for (path, header, method, parts) in [
        ("/acp", "A: b", "initialize", ["401", "-32000", "token is missing or wrong"]),
        (
            "/acp?token=wrong",
            "Authorization: Bearer wrong",
            "initialize",
            ["401", "-32000", "token"],
        ),
        ("/acp?$", "Host: evil.test", "initialize", ["403", "-32600", "Host"]),
        ("/acp?$", "Origin: https://evil.test", "initialize", ["403", "-32600", "web page"]),
        ("/other?$", "A: b", "initialize", ["404", "-32600", "/acp/backends/NAME"]),
        ("/acp?$", "A: b", "session/new", ["400", "-32600", "first request must be initialize"]),
        ("/acp?$", "A: b", "initialize", ["200", "-32602", "no backend is chosen"]),
        (
            "/acp/backends/nobody?$",
            "A: b",
            "initialize",
            ["200", "-32602", "The backends are claude"],
        ),
    ] {
        assert_has(server.post(path, &[header], method), &parts);
    }
    assert_has(server.open("GET /acp/backends/test", &UPGRADE, "").0, &["401"]);
    assert!(world.agent_log().is_empty());

    let bearer = server.query.replace("token=", "Authorization: Bearer ");
    assert_has(
        server.post("/acp/backends/Test/", &[&bearer], "initialize"),
        &["200", "test-agent"],
    );
}

#[test]
fn flags_fix_the_token_the_path_and_the_backend() {
    let world = World::new();
    let flags = ["--token-file", "token", "--path", "my/agents/", "--backend", "test"];
    let made = Server::start(&world, &flags).query.replace("token=", "");
    assert_eq!(std::fs::read_to_string(world.project().join("token")).unwrap(), made);
    assert_eq!(
        world.project().join("token").metadata().unwrap().permissions().mode() & 0o777,
        0o600
    );

    world.write("token", "\u{feff}a+b/c&d=\r\n");
    let server = Server::start(&world, &flags);
    assert_has(server.post("/my/agents?$", &[], "initialize"), &["test-agent"]);
    assert_has(
        server.post("/my/agents", &["Authorization: Bearer a+b/c&d="], "initialize"),
        &["test-agent"],
    );
    assert_has(server.post("/my/agents/backends/codex?$", &[], "initialize"), &["404"]);

    let taken = world.cli(&["acp-server", "--http", "--port", &server.port.to_string()]);
    assert_has(taken.stderr, &["cannot listen on 127.0.0.1", "in use"]);
    assert_has(
        world.cli(&["acp-server", "--http", "--backend", "nobody"]).usage_error(),
        &["no backend"],
    );
    assert_has(world.cli(&["acp-server", "--port", "1"]).usage_error(), &["--http"]);
}

#[test]
#[ignore = "kills, or waits for a kill"]
fn a_client_that_goes_leaves_no_agent_and_one_that_stays_keeps_its_own() {
    let world = World::new();
    let server = Server::start(&world, &[]);
    let listen =
        |id: &str| server.open("GET /acp/backends/test?$", &[id, "Accept: text/event-stream"], "");
    let staying = server.connect();
    let (_, mut stream) = listen(&staying);

    assert_has(server.open("DELETE /acp/backends/test?$", &[&server.connect()], "").0, &["202"]);
    assert_has(listen(&server.connect()).0, &["200"]);
    server.connect();
    let (head, socket) = server.open("GET /acp/backends/test?$", &UPGRADE, "");
    assert_has(head, &["101"]);
    // Send a WebSocket text frame. Its mask is all zeros, so the payload needs no masking.
    let hello = message("initialize");
    socket
        .get_ref()
        .write_all(&[&[0x81, 0x80 | hello.len() as u8, 0, 0, 0, 0], hello.as_bytes()].concat())
        .unwrap();
    wait_until("each client has an agent", || world.agent_pids().len() == 5);
    drop(socket);

    wait_until("only one is left", || world.living_agents() == 1);
    assert_has(server.post("/acp/backends/test?$", &[&staying], "providers/list"), &["202"]);
    assert!((&mut stream).lines().any(|line| line.unwrap().contains("providerId")));
}

#[test]
fn its_own_shutdown_ends_the_agents_and_warns_of_nothing() {
    let world = World::new();
    let mut server = Server::start(&world, &[]);
    let id = server.connect();
    let _stream = server.open("GET /acp/backends/test?$", &[&id, "Accept: text/event-stream"], "");
    kill_process(Pid::from_child(&server.process), Signal::TERM).unwrap();

    let stderr = std::io::read_to_string(server.process.stderr.take().unwrap()).unwrap();
    assert_eq!((server.process.wait().unwrap().code(), stderr.as_str()), (Some(0), ""));
    assert_eq!(world.living_agents(), 0);
}
