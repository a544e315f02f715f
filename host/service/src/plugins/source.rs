//! Fetches a plugin from an address.

use std::io::Write;
use std::path::Path;

use agentprism_core::task::blocking;
use agentprism_sandbox::plugins::MOST_BYTES;
use tempfile::{NamedTempFile, TempPath};
use url::Url;

use crate::{Service, ServiceError};

impl Service {
    /// Returns nothing unless `source` is a URL.
    pub(super) async fn download_plugin(
        &self,
        source: &Path,
        has_hash: bool,
    ) -> Result<Option<TempPath>, ServiceError> {
        let url = source.to_str().and_then(|text| Url::parse(text).ok());
        let Some(url) = url.filter(|url| matches!(url.scheme(), "http" | "https")) else {
            return Ok(None);
        };
        if !has_hash {
            let problem =
                "a plugin from a URL needs its hash: agentprism plugin install URL --sha256 HASH";
            return Err(ServiceError::Input(problem.to_owned()));
        }
        // The rest of a URL may hold a credential.
        let shown = format!("{}{}", url.origin().ascii_serialization(), url.path());
        let environment = self.config.environment.clone();
        let fetch = move || {
            let (bytes, mut file) =
                (agentprism_tools::download(url, MOST_BYTES, &environment)?, NamedTempFile::new()?);
            if !bytes.starts_with(b"\0asm") {
                return Err("what it serves is not WebAssembly".into());
            }
            file.write_all(&bytes)?;
            Ok::<_, Box<dyn std::error::Error + Send + Sync>>(Some(file.into_temp_path()))
        };
        let fetched = blocking(fetch).await;
        fetched.map_err(|error| ServiceError::Plugin(format!("cannot download {shown}: {error}")))
    }
}
