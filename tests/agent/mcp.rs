//! Just enough of an MCP client to use a server over HTTP.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

/// Sends one request to a server that needs no `initialize`, and returns the result or `null`.
pub fn request(url: &str, method: &str, params: Value) -> Value {
    let response = post(url, "", json!({"id": 1, "method": method, "params": params}));
    let body = response.split_once("\r\n\r\n").unwrap().1;
    body.parse::<Value>().map_or(Value::Null, |mut reply| reply["result"].take())
}

pub fn call_in_session(url: &str, params: Value) -> String {
    let info = json!({"name": "test-agent", "version": "1"});
    let hello = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": info});
    let response = post(url, "", json!({"id": 1, "method": "initialize", "params": hello}));
    let session = response.lines().find(|line| line.starts_with("mcp-session-id")).unwrap();
    let header = format!("{session}\r\n");
    post(url, &header, json!({"method": "notifications/initialized"}));
    post(url, &header, json!({"id": 2, "method": "tools/call", "params": params}))
}

fn post(url: &str, header: &str, mut message: Value) -> String {
    let (host, path) = url.strip_prefix("http://").unwrap().split_once('/').unwrap();
    message["jsonrpc"] = json!("2.0");
    let body = message.to_string();
    let request = format!(
        "POST /{path} HTTP/1.0\r\nHost: {host}\r\nAccept: application/json, text/event-stream\r\n\
         {header}Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
    let mut response = String::new();
    let mut stream = TcpStream::connect(host).unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    stream.read_to_string(&mut response).unwrap();
    response
}
