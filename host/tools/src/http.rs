//! Sends one HTTP request, straight to its host. A redirect is the plugin's to follow.

use std::time::Duration;

use agentprism_sandbox::tool::{HttpRequest, HttpResponse};
use url::Url;

const TIME_LIMIT: Duration = Duration::from_secs(60);

pub fn send(
    url: &Url,
    request: HttpRequest,
    most_bytes: usize,
) -> Result<HttpResponse, ureq::Error> {
    let client = ureq::Agent::config_builder()
        .max_redirects(0)
        .http_status_as_error(false)
        .proxy(None)
        .timeout_global(Some(TIME_LIMIT))
        .build()
        .new_agent();
    let head = ureq::http::Request::builder().method(&*request.method).uri(url.as_str());
    let head =
        request.headers.into_iter().fold(head, |head, (name, value)| head.header(name, value));
    let mut response = match request.body {
        body if body.is_empty() => client.run(head.body(())?)?,
        body => client.run(head.body(body)?)?,
    };
    let headers = response.headers().iter().map(|(name, value)| {
        (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into_owned())
    });
    Ok(HttpResponse {
        status: response.status().as_u16(),
        headers: headers.collect(),
        body: response.body_mut().with_config().limit(most_bytes as u64).read_to_vec()?,
    })
}
