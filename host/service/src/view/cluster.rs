//! What `doctor` shows of a cluster.

use serde::Serialize;

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterCheckup {
    /// Its address, namespace and name, and how it is reached.
    pub server: Option<String>,
    /// With no password.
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
    /// How many of those are taken, if it has answered.
    pub busy: Option<usize>,
    /// Why it takes no turns from here.
    pub problem: Option<String>,
}
