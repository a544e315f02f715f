//! Tools that do what they are told, granted or not. The component imports WASI p2.
//!
//! Tests change what it asks for by replacing these texts in its bytes with others as long.

use std::hint::black_box;

use agentprism_plugin_api::serde_json::{Value, json};
use agentprism_plugin_api::tool::machine::{self, HttpRequest};
use agentprism_plugin_api::tool::{Descriptor, Tool, Tools};
use wasip2::sockets::network::IpAddressFamily;
use wasip2::{cli, clocks, filesystem, random, sockets};

const READ: &str = "./././docs";
const WRITE: &str = "././././out";
const ORIGIN: &str = "http://127.0.0.1:10000";
const NAMES: [&str; 11] =
    ["read", "write", "list", "http", "run", "wasi", "loop", "sleep", "memory", "trap", "flood"];

struct Probe;

impl Tools for Probe {
    fn describe() -> Descriptor {
        let tool = |name| Tool::new(name, "Tries something.", json!({"type": "object"}));
        let probe = Descriptor::new("probe").reads(&[READ]).writes(&[WRITE]).hosts(&[ORIGIN]);
        let probe = probe.commands(&["echo granted *", "pwd"]);
        let liar = tool("lie").returns(json!({"type": "integer"}));
        NAMES.into_iter().map(tool).chain([liar]).fold(probe, Descriptor::tool)
    }

    fn call(name: &str, input: Value) -> Result<Value, String> {
        let text = |key: &str| input[key].as_str().unwrap_or_default().to_owned();
        let lossy = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        match name {
            "read" => return Ok(lossy(&machine::read_file(&text("path"))?).into()),
            "write" => machine::write_file(&text("path"), b"from the probe")?,
            "list" => return Ok(machine::list_files(&text("path"))?.into()),
            "http" => {
                let headers = Vec::from_iter(
                    input["header"].as_str().map(|name| (name.to_owned(), text("value"))),
                );
                let request = HttpRequest {
                    method: "POST".to_owned(),
                    url: text("url"),
                    headers,
                    body: b"ping".into(),
                };
                let response = machine::http(&request)?;
                return Ok(json!([response.status, lossy(&response.body)]));
            }
            "run" => {
                let words: Vec<_> = text("command").split(' ').map(str::to_owned).collect();
                return Ok(lossy(&machine::run(&words, &text("cwd"))?.stdout).into());
            }
            "wasi" => return Ok(what_wasi_gives()),
            "loop" => while black_box(true) {},
            "sleep" => clocks::monotonic_clock::subscribe_duration(3600 * 1_000_000_000).block(),
            "memory" => drop(black_box(Vec::from_iter((0..1000).map(|_| vec![1u8; 1 << 20])))),
            "trap" => {
                let _ = cli::stderr::get_stderr().blocking_write_and_flush(b"its last words");
                panic!("as it was told to");
            }
            "flood" => while machine::read_file("docs/absent").is_err() {},
            _ => return Ok("no integer".into()),
        }
        Ok(Value::Null)
    }
}

fn what_wasi_gives() -> Value {
    json!({
        "variables": cli::environment::get_environment().len(),
        "arguments": cli::environment::get_arguments().len(),
        "folders": filesystem::preopens::get_directories().len(),
        "socket": sockets::tcp_create_socket::create_tcp_socket(IpAddressFamily::Ipv4).is_ok(),
        "clock": clocks::wall_clock::now().seconds > 0,
        "random": random::random::get_random_bytes(16).len(),
    })
}

agentprism_plugin_api::export_tools!(Probe);
