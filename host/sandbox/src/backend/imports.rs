//! What a backend can ask of the host: its connection, the progress of a turn, and its agent's records.

use std::time::Duration;

use async_trait::async_trait;

use super::Cut;
use super::bindings::agentprism::backend::{connection, description, progress, records};
use super::{Event, RpcError, Selector, Transcript, Usage};
use crate::wasi::Instance;

/// The most requests and prompts in one call of `open` or `prompt`. Each request resets the
/// plugin's time limit and each prompt costs money, so a loop of them must be stopped.
const MOST_REQUESTS: usize = 256;
const MOST_PROMPTS: usize = 4;
/// The shortest wait for an event. Each wait resets the plugin's time limit, so a plugin could
/// otherwise spin without ever reaching it.
const LEAST_PATIENCE: Duration = Duration::from_millis(20);

/// The host's side of one session. The WIT interfaces describe each method.
#[async_trait]
pub trait Connection: Send {
    fn agent(&self) -> String;
    async fn request(
        &mut self,
        method: &str,
        params: &str,
    ) -> Result<Result<String, RpcError>, Cut>;
    fn take_transcript(&mut self) -> Transcript;
    fn warn(&mut self, message: &str);

    async fn start(&mut self, params: &str, selectors: Vec<Selector>) -> Result<(), Cut>;
    async fn next(&mut self, patience: Option<Duration>) -> Result<Event, Cut>;
    fn report(&mut self, so_far: Vec<Usage>, is_partial: bool);
    fn denied(&mut self, title: &str);

    async fn record_names(&mut self, folder: &str) -> Result<Vec<String>, Cut>;
    async fn record_size(&mut self, file: &str) -> Result<Option<u64>, Cut>;
    async fn read_record(&mut self, file: &str, offset: u64, most: u32) -> Result<Vec<u8>, Cut>;
}

pub type State = Instance<Line>;

pub struct Line {
    connection: Box<dyn Connection>,
    requests: usize,
    prompts: usize,
}

impl Line {
    pub fn new(connection: Box<dyn Connection>) -> Self {
        Self { connection, requests: 0, prompts: 0 }
    }

    pub fn begin_step(&mut self) {
        (self.requests, self.prompts) = (0, 0);
    }

    fn count(&mut self, is_prompt: bool) -> Result<(), Cut> {
        self.requests += 1;
        self.prompts += usize::from(is_prompt);
        if self.requests > MOST_REQUESTS || self.prompts > MOST_PROMPTS {
            let limit = format!("{MOST_REQUESTS} requests or {MOST_PROMPTS} prompts");
            return Err(Cut::Forbidden(format!("sent more than {limit} in one step")));
        }
        Ok(())
    }
}

impl State {
    pub(super) fn line(&mut self) -> Result<&mut Line, Cut> {
        let early = || Cut::Forbidden("used the connection while describing itself".to_owned());
        self.host.as_mut().ok_or_else(early)
    }
}

impl description::Host for State {}

impl connection::Host for State {
    async fn agent(&mut self) -> wasmtime::Result<String> {
        Ok(self.line()?.connection.agent())
    }

    async fn request(
        &mut self,
        method: String,
        params: String,
    ) -> wasmtime::Result<Result<String, RpcError>> {
        let line = self.line()?;
        line.count(method == "session/prompt")?;
        let response = line.connection.request(&method, &params).await?;
        self.meter.restart();
        Ok(response)
    }

    async fn take_transcript(&mut self) -> wasmtime::Result<Transcript> {
        Ok(self.line()?.connection.take_transcript())
    }

    async fn warn(&mut self, message: String) -> wasmtime::Result<()> {
        self.line()?.connection.warn(&message);
        Ok(())
    }
}

impl progress::Host for State {
    async fn start(&mut self, params: String, selectors: Vec<Selector>) -> wasmtime::Result<()> {
        let line = self.line()?;
        line.count(true)?;
        line.connection.start(&params, selectors).await?;
        self.meter.restart();
        Ok(())
    }

    async fn next(&mut self, patience_ms: Option<u32>) -> wasmtime::Result<Event> {
        let patience = patience_ms.map(|ms| Duration::from_millis(ms.into()).max(LEAST_PATIENCE));
        let event = self.line()?.connection.next(patience).await?;
        self.meter.restart();
        Ok(event)
    }

    async fn report(&mut self, so_far: Vec<Usage>, is_partial: bool) -> wasmtime::Result<()> {
        self.line()?.connection.report(so_far, is_partial);
        Ok(())
    }

    async fn denied(&mut self, title: String) -> wasmtime::Result<()> {
        self.line()?.connection.denied(&title);
        Ok(())
    }
}

impl records::Host for State {
    async fn names(&mut self, folder: String) -> wasmtime::Result<Vec<String>> {
        Ok(self.line()?.connection.record_names(&folder).await?)
    }

    async fn size(&mut self, file: String) -> wasmtime::Result<Option<u64>> {
        Ok(self.line()?.connection.record_size(&file).await?)
    }

    async fn read(&mut self, file: String, offset: u64, most: u32) -> wasmtime::Result<Vec<u8>> {
        Ok(self.line()?.connection.read_record(&file, offset, most).await?)
    }
}
