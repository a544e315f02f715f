//! Native tool plugins. Each call loads the library in a helper process, so a crash costs one call.

mod loader;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use agentprism_core::config::{Config, NativeTool};
use agentprism_core::tool::ToolSpec;
use agentprism_core::{paths, text};
use agentprism_process::confine::Place;
use agentprism_process::{Guarded, Launch};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

pub use self::loader::{NATIVE_MODE, serve_native};
use crate::commands::tail;

const LISTING_TIME: Duration = Duration::from_secs(30);
const MOST_QUOTED_BYTES: usize = 1000;

/// A request to the helper, sent as one line of JSON.
#[derive(Serialize, Deserialize)]
struct Request {
    library: PathBuf,
    sha256: String,
    /// A tool's name and its input. `None` asks for the list of tools.
    call: Option<(String, String)>,
}

/// The helper's reply: JSON on success, or an error message.
type Reply = Result<String, String>;

pub struct Native {
    library: PathBuf,
    sha256: String,
    config: Arc<Config>,
}

impl Native {
    pub fn new(NativeTool { path, sha256 }: &NativeTool, config: Arc<Config>) -> Self {
        Self {
            library: paths::expand(path, &config.folder(), &config.home),
            sha256: sha256.trim().to_lowercase(),
            config,
        }
    }

    pub async fn list(&self) -> Result<Vec<ToolSpec>, String> {
        let library = self.library.display();
        let listed = tokio::time::timeout(LISTING_TIME, self.ask(None, Path::new("/"))).await;
        let listed = listed
            .map_err(|_| format!("{library} did not list its tools within {LISTING_TIME:?}"))??;
        serde_json::from_str(&listed)
            .map_err(|error| format!("the list of tools of {library} is not valid: {error}"))
    }

    pub async fn call(&self, name: &str, input: &str, place: &Place) -> Reply {
        self.ask(Some((name.to_owned(), input.to_owned())), &place.folder().unwrap_or("/".into()))
            .await
    }

    async fn ask(&self, call: Option<(String, String)>, cwd: &Path) -> Reply {
        let request = Request { library: self.library.clone(), sha256: self.sha256.clone(), call };
        let most_bytes = self.config.limits.message_bytes.get();
        let exchange = async {
            let env = self.config.environment.variables.clone();
            let (mut process, mut pipes) = Guarded::spawn(&Launch {
                env,
                cwd: cwd.to_owned(),
                ..Launch::helper(NATIVE_MODE)?
            })?;
            pipes.stdin.write_all((serde_json::to_string(&request)? + "\n").as_bytes()).await?;
            let mut reply = Vec::new();
            let read = async {
                if (&mut pipes.stdout).take(most_bytes as u64 + 1).read_to_end(&mut reply).await?
                    > most_bytes
                {
                    return Err(io::Error::other(format!(
                        "its result is larger than {}",
                        text::bytes(most_bytes)
                    )));
                }
                Ok(())
            };
            let ((), (stderr, _), status) =
                tokio::try_join!(read, tail(&mut pipes.stderr), process.wait())?;
            io::Result::Ok(serde_json::from_slice(&reply).unwrap_or_else(|_| {
                let how = match status.code().unwrap_or(-1) {
                    code @ 129..=192 => format!("was ended by signal {}", code - 128),
                    code => format!("exited with code {code}"),
                };
                let last = String::from_utf8_lossy(
                    &stderr[stderr.len().saturating_sub(MOST_QUOTED_BYTES)..],
                );
                Err(format!("its process {how}\n{last}").trim_end().to_owned())
            }))
        };
        exchange.await.map_err(|error| error.to_string())?
    }
}
