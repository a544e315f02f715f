//! Remote runs, against a real Temporal server. Tests that start one need `temporal` on `PATH`.

mod chaos;
mod faults;
mod files;
mod refusals;
mod trust;
mod turns;

use serde_json::{Value, json};

use crate::support::{World, wait_until};

/// A line of a prompt that waits until the test calls `release`.
fn wait_for(world: &World, name: &str) -> String {
    format!("@wait {}", world.path(name).display())
}

fn release(world: &World, name: &str) {
    world.write(&format!("../{name}"), "");
}

/// Waits until the newest run knows which worker has this call, and returns that worker's name.
fn until_placed(world: &World, call: usize) -> String {
    world.wait_for_prompts(1);
    let worker = || world.status()["calls"][call]["worker"].as_str().map(str::to_owned);
    wait_until("a worker has the call", || worker().is_some());
    worker().unwrap()
}

fn warnings(outcome: &Value) -> String {
    outcome["warnings"].to_string()
}

/// A line of a prompt that reports this total cost.
fn cost(dollars: f64) -> String {
    format!(
        "@update {}",
        json!({"sessionUpdate": "usage_update", "used": 1, "size": 9, "cost": {"amount": dollars, "currency": "USD"}})
    )
}
