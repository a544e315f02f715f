//! Each run's script, result and events, at `workflow://runs/{runId}/…`.

use agentprism_core::RunId;
use agentprism_core::text::truncate;
use agentprism_service::{EventCursor, Service, ServiceError};
use rmcp::ErrorData;
use rmcp::model::{
    ArgumentInfo, CompleteResult, CompletionInfo, ReadResourceResult, Resource, ResourceContents,
    ResourceTemplate,
};
use serde_json::json;

use crate::{app, skill};

const PREFIX: &str = "workflow://runs/";
const MOST_LISTED: usize = 50;
const EVENTS_IN_A_PAGE: usize = 100;
const MOST_EVENTS: usize = 1000;

#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Result,
    Script,
    Events,
}

impl Part {
    const ALL: [Self; 3] = [Self::Result, Self::Script, Self::Events];

    pub fn name(self) -> &'static str {
        match self {
            Self::Result => "result",
            Self::Script => "script",
            Self::Events => "events",
        }
    }

    fn mime_type(self) -> &'static str {
        if self == Self::Script { "text/javascript" } else { "application/json" }
    }

    pub fn all_of(has_result: bool) -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(move |part| has_result || *part != Self::Result)
    }

    pub fn of(self, run: &RunId) -> Resource {
        let name = self.name();
        Resource::new(format!("{PREFIX}{run}/{name}"), format!("{name} of run {run}"))
            .with_mime_type(self.mime_type())
    }
}

/// Also returns the query, if there is one.
pub fn parse(uri: &str) -> Result<(RunId, Part, Option<&str>), ErrorData> {
    let (path, query) =
        uri.split_once('?').map_or((uri, None), |(path, query)| (path, Some(query)));
    let parsed =
        path.strip_prefix(PREFIX).and_then(|path| path.split_once('/')).and_then(|(run, name)| {
            Some((
                run.parse().ok()?,
                Part::ALL.into_iter().find(|part| part.name() == name)?,
                query,
            ))
        });
    parsed
        .filter(|(_, part, query)| query.is_none() || *part == Part::Events)
        .ok_or_else(|| unknown(uri))
}

pub fn unknown(uri: &str) -> ErrorData {
    let forms = format!("A run has {PREFIX}{{runId}}/script, /result and /events");
    ErrorData::invalid_params(format!("there is nothing at {}. {forms}", truncate(uri, 200)), None)
}

pub fn failure(error: ServiceError) -> ErrorData {
    let is_the_callers = error.is_bad_input() || matches!(error, ServiceError::NoResult { .. });
    if is_the_callers {
        ErrorData::invalid_params(error.to_string(), None)
    } else {
        ErrorData::internal_error(error.to_string(), None)
    }
}

pub async fn list(service: &Service) -> Result<Vec<Resource>, ErrorData> {
    let runs = service.list(None, MOST_LISTED).await.map_err(failure)?;
    let parts = runs.iter().flat_map(|run| {
        let about = format!("{}: {}", run.workflow_name, run.status);
        Part::all_of(run.has_result).map(move |part| part.of(&run.run_id).with_description(&about))
    });
    Ok(skill::resources().chain(parts).collect())
}

pub fn templates() -> Vec<ResourceTemplate> {
    let whole = Part::ALL.map(|part| {
        ResourceTemplate::new(format!("{PREFIX}{{runId}}/{}", part.name()), part.name())
            .with_mime_type(part.mime_type())
    });
    let page = ResourceTemplate::new(
        format!("{PREFIX}{{runId}}/events{{?after,limit,streamId}}"),
        "events page",
    );
    whole.into_iter().chain([page.with_mime_type(Part::Events.mime_type())]).collect()
}

pub async fn read(service: &Service, uri: &str) -> Result<ReadResourceResult, ErrorData> {
    let contents = |kind, text: &str| {
        ReadResourceResult::new(vec![ResourceContents::text(text, uri).with_mime_type(kind)])
    };
    if uri == app::URI {
        return Ok(app::page());
    }
    if let Some((kind, text)) = skill::read(uri) {
        return Ok(contents(kind, text));
    }
    let (run, part, query) = parse(uri)?;
    let text = match part {
        Part::Script => service.script(&run).await,
        Part::Result => service.result(&run, None, 0, usize::MAX).await.map(|page| page.chunk),
        Part::Events => {
            let page = query
                .map(page_in)
                .transpose()
                .map_err(|problem| ErrorData::invalid_params(problem, None))?;
            let (from, count) = page.unzip();
            service
                .event_page(&run, from, count.unwrap_or(EVENTS_IN_A_PAGE))
                .await
                .map(|page| json!(page).to_string())
        }
    };
    Ok(contents(part.mime_type(), &text.map_err(failure)?))
}

fn page_in(query: &str) -> Result<(EventCursor, usize), String> {
    let (mut from, mut count) = (EventCursor::default(), EVENTS_IN_A_PAGE);
    for (name, value) in url::form_urlencoded::parse(query.as_bytes()) {
        match &*name {
            "after" => {
                from.after =
                    value.parse().map_err(|_| "`after` must be the seq of an event, or 0")?
            }
            "limit" => {
                let given = value.parse().ok().filter(|count| (1..=MOST_EVENTS).contains(count));
                count = given.ok_or(format!("`limit` must be from 1 to {MOST_EVENTS}"))?;
            }
            "streamId" => from.stream_id = Some(value.into_owned()),
            _ => {
                return Err(
                    "a page of events takes only `after`, `limit` and `streamId`".to_owned()
                );
            }
        }
    }
    from.stream_id.as_ref().ok_or("`streamId` is required. Any page of the run's events has it")?;
    Ok((from, count))
}

pub async fn complete(
    service: &Service,
    argument: ArgumentInfo,
) -> Result<CompleteResult, ErrorData> {
    let count = if argument.name == "runId" { MOST_LISTED } else { 0 };
    let ids =
        service.run_ids(None, count).await.map_err(failure)?.into_iter().map(|id| id.to_string());
    let values =
        CompletionInfo::with_all_values(ids.filter(|id| id.starts_with(&argument.value)).collect());
    Ok(CompleteResult::new(values.map_err(|problem| ErrorData::internal_error(problem, None))?))
}
