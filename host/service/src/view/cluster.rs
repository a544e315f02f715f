//! What `doctor` shows of a cluster.

use serde::Serialize;

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterCheckup {
    /// Its address, namespace and name, and how it is reached.
    pub server: Option<String>,
    /// The remote's URL, without its password.
    pub git_remote: Option<String>,
    pub workers: Vec<WorkerCheckup>,
    /// What would keep a remote run from starting.
    pub problems: Vec<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkerCheckup {
    pub name: String,
    pub version: String,
    pub backends: Vec<String>,
    pub slots: usize,
    /// How many slots are in use, if the worker has answered.
    pub busy: Option<usize>,
    /// Why the worker cannot take turns from this machine.
    pub problem: Option<String>,
}
