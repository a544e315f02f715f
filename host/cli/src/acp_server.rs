//! `agentprism acp-server`.

use std::path::PathBuf;
use std::sync::Arc;

use agentprism_acp_server::{Listener, Proxy, serve_stdio};
use agentprism_core::access;
use agentprism_service::{Service, ServiceError};
use anyhow::{Context, anyhow};

use crate::signals::termination;
use crate::{Exit, terminal};

/// Serve the backends to an editor or any other ACP client, on stdin and stdout
#[derive(clap::Args)]
pub struct Args {
    /// Serve only this one, to clients that do not negotiate too
    #[arg(long, value_name = "NAME")]
    backend: Option<String>,
    /// The project, whose policy applies and in which a confined agent works
    #[arg(long, value_name = "DIR", default_value = ".")]
    cwd: PathBuf,
    /// Serve Streamable HTTP and WebSocket instead, and print the URL with its token
    #[arg(long)]
    http: bool,
    /// The address to listen on. There is no TLS, so leave loopback with care
    #[arg(long, requires = "http", default_value = "127.0.0.1")]
    host: String,
    /// 0 takes a free one
    #[arg(long, requires = "http", default_value_t = 7331)]
    port: u16,
    /// PATH/backends/NAME serves one backend, with no negotiation
    #[arg(long, requires = "http", default_value = "/acp", value_parser = path)]
    path: String,
    /// Take the token from this file, which is made if it is missing [default: a new token]
    #[arg(long, requires = "http", value_name = "FILE")]
    token_file: Option<PathBuf>,
}

pub async fn serve(service: &Arc<Service>, args: Args) -> anyhow::Result<Exit> {
    let mut proxy =
        Proxy { service: service.clone(), project: service.project(&args.cwd)?, backend: None };
    let backend = args.backend.as_deref().map(|name| proxy.find_backend(name)).transpose();
    proxy.backend = match backend {
        Ok(backend) => backend,
        Err(problem) if args.http => return Err(ServiceError::Input(problem).into()),
        // Serve anyway, so that the first request fails. An editor shows that error, but may hide
        // our stderr.
        Err(problem) => {
            terminal::error(&problem);
            args.backend.clone()
        }
    };
    let terminated = termination()?;
    let served = async {
        if args.http {
            listen(proxy, &args).await
        } else {
            serve_stdio(proxy).await.map_err(|why| anyhow!(why))
        }
    };
    tokio::select! {
        () = terminated => {}
        served = served => served?,
    }
    Ok(Exit::Success)
}

async fn listen(
    proxy: Proxy,
    Args { host, port, path, token_file, .. }: &Args,
) -> anyhow::Result<()> {
    let token = match token_file {
        Some(file) => access::token_in(file).map_err(|cause| {
            ServiceError::Input(format!("cannot use the token file {}: {cause}", file.display()))
        })?,
        None => access::new_token(),
    };
    let listener = Listener::bind(proxy, host.trim_matches(['[', ']']), *port, path, &token).await;
    let listener = listener.with_context(|| format!("cannot listen on {host}, port {port}"))?;
    if !listener.address.ip().is_loopback() {
        terminal::line(
            "warning: other machines can connect, and nothing is encrypted. The token lets them run agents with your rights",
        );
    }
    terminal::print(&format!("http://{}{path}?{}", listener.address, access::query(&token)))?;
    Ok(listener.serve().await?)
}

fn path(text: &str) -> Result<String, &'static str> {
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "/-_.~".contains(c));
    let path = is_plain.then(|| format!("/{}", text.trim_matches('/')));
    path.ok_or("write letters, digits and any of / - _ . ~")
}
