//! Chooses the backend and the model of a call.

use std::collections::BTreeMap;

use agentprism_core::WorkflowError;
use agentprism_core::agent::{Models, Route};
use agentprism_core::dialect::Dialect;
use agentprism_core::text::near_miss;
use agentprism_store::{Definition, Pins};
use async_trait::async_trait;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::library::definitions;
use crate::options::AgentOptions;

/// Shorter backend names are not suggested as corrections, because they are one typo away from too
/// many providers' names.
const LEAST_GUESSED_BYTES: usize = 4;
const MOST_MODELS: usize = 8;

/// The parts of a script's `meta` that the engine acts on. The runtime has checked its shape.
#[derive(Clone, Debug, Deserialize)]
pub struct Meta {
    pub name: String,
    pub model: Option<Models>,
    pub phases: Option<Vec<Phase>>,
    pub backends: Option<BTreeMap<String, IgnoredAny>>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Phase {
    pub title: String,
    pub model: Option<Models>,
}

impl Meta {
    pub fn new(literal: &Value) -> Result<Self, WorkflowError> {
        let meta = serde_path_to_error::deserialize(literal);
        meta.map_err(|error| WorkflowError::invalid(format!("meta.{error}")))
    }

    pub fn phase_titles(&self) -> impl Iterator<Item = &str> {
        self.phases.iter().flatten().map(|phase| phase.title.trim())
    }

    fn model_in(&self, phase: Option<&str>) -> Option<&Models> {
        let declared =
            self.phases.iter().flatten().find(|declared| Some(declared.title.trim()) == phase);
        declared.and_then(|phase| phase.model.as_ref()).or(self.model.as_ref())
    }
}

/// Chooses the backend for calls that name none. Choosing may start agents, so it waits until a
/// call needs it.
#[async_trait]
pub trait DefaultBackend: Send + Sync {
    async fn choose(&self) -> String;
}

pub struct Router {
    pub pins: Pins,
}

pub struct Routed {
    pub route: Route,
    pub spec: Option<String>,
    /// The route to use if the backend lacks the model.
    pub fallback: Option<Route>,
    /// The remaining routes, if the call has a list of models.
    pub alternatives: Vec<Route>,
    pub definition: Definition,
    pub warnings: Vec<String>,
    /// The error for a tier or `agentType` that is so close to a known one that it must be a typo.
    pub slip: Option<String>,
}

/// Why a call cannot be read and routed.
#[derive(Debug, thiserror::Error)]
pub enum CallProblem {
    #[error("the call names no backend, and no default has been chosen")]
    NeedsDefaultBackend,
    #[error("{0}")]
    Invalid(String),
}

impl From<String> for CallProblem {
    fn from(problem: String) -> Self {
        Self::Invalid(problem)
    }
}

impl Router {
    /// Routes a call. Its model spec comes from the first of these that has one: the call, its
    /// definition, its tier, its phase, the script, and the model chosen for its call site.
    pub fn route(
        &self,
        options: &AgentOptions,
        (meta, dialect): (&Meta, Dialect),
        phase: Option<&str>,
        site: Option<&str>,
    ) -> Result<Routed, CallProblem> {
        let (mut warnings, mut slip) = (Vec::new(), None);
        let definition = options.agent_type.as_deref();
        let definition = definition.map(|name| self.definition(name, &mut warnings, &mut slip));
        let definition = definition.transpose()?.unwrap_or_default();
        warnings.extend_from_slice(&definition.warnings);
        let specs = match (options.model.as_ref().or(definition.model.as_ref()), &options.tier) {
            (Some(models), _) => Some(models.specs()),
            (None, Some(tier)) => {
                let spec = self.pins.tiers.get(tier).map(std::slice::from_ref);
                if spec.is_none() {
                    let known = self.pins.tiers.keys().map(String::as_str);
                    slip = slip.or(slip_for("tier", tier, known));
                    warnings.push(format!(
                        "the tier \"{tier}\" is not in model-tiers.json, so the default backend's own model is used"
                    ));
                }
                spec
            }
            (None, None) => {
                meta.model_in(phase).filter(|_| dialect.routes_by_meta()).map(Models::specs)
            }
        };
        let of_site = site.and_then(|site| self.pins.site_models.get(site));
        let specs = specs.or(of_site.map(std::slice::from_ref));
        let (route, alternatives) =
            resolve_all(specs, &self.pins.backends, self.pins.default_backend.as_deref())?;
        let tier = route.model.as_deref().and_then(|model| dialect.tier_for(model));
        let fallback = tier.map(|tier| match self.pins.tiers.get(tier) {
            Some(spec) => self.resolve(spec),
            None => Ok(Route { backend: route.backend.clone(), model: None }),
        });
        Ok(Routed {
            spec: specs.and_then(<[_]>::first).cloned(),
            alternatives,
            fallback: fallback.transpose()?,
            route,
            definition,
            warnings,
            slip,
        })
    }

    fn definition(
        &self,
        name: &str,
        warnings: &mut Vec<String>,
        slip: &mut Option<String>,
    ) -> Result<Definition, String> {
        let all = || self.pins.definitions.iter();
        let found = all()
            .find(|known| known.name == name)
            .or(all().find(|known| known.name.eq_ignore_ascii_case(name)));
        if let Some(found) = found.cloned().or_else(|| definitions::built_in(name)) {
            return found.problem.clone().map_or(Ok(found), Err);
        }
        // A broken file in one plugin cannot define another plugin's agent. The name `:` stands for
        // any plugin.
        let may_hold_it =
            |known: &&Definition| match (known.name.split_once(':'), name.split_once(':')) {
                (None, _) => true,
                (Some((plugin, _)), Some((wanted, _))) => {
                    plugin == wanted || plugin.is_empty() && !name.contains(' ')
                }
                (Some(_), None) => false,
            };
        if let Some(problem) = all().filter(may_hold_it).find_map(|known| known.problem.as_ref()) {
            return Err(format!(
                "the agentType \"{name}\" may be in a file that cannot be read. {problem}"
            ));
        }
        let known = all().map(|known| known.name.as_str()).chain(definitions::BUILT_IN);
        *slip = slip_for("agentType", name, known);
        warnings.push(format!(
            "the agentType \"{name}\" has no definition, so the agent is only told its name"
        ));
        Ok(Definition { role: format!("Take the role of: {name}"), ..Definition::default() })
    }

    fn resolve(&self, spec: &str) -> Result<Route, CallProblem> {
        resolve(spec, &self.pins.backends, self.pins.default_backend.as_deref())
    }
}

/// The first route, and those to fall back on. With no specs, a call goes to the default backend.
pub fn resolve_all(
    specs: Option<&[String]>,
    backends: &[String],
    default_backend: Option<&str>,
) -> Result<(Route, Vec<Route>), CallProblem> {
    let resolve = |spec: &str| resolve(spec, backends, default_backend);
    match specs {
        None => Ok((resolve("")?, Vec::new())),
        Some([]) => Err("the list of models is empty".to_owned().into()),
        Some(specs) if specs.len() > MOST_MODELS => {
            Err(format!("the list of models is longer than {MOST_MODELS}").into())
        }
        Some(specs) if specs.iter().any(|spec| spec.trim().is_empty()) && specs.len() > 1 => {
            Err("the list of models has a blank one".to_owned().into())
        }
        Some([first, rest @ ..]) => {
            Ok((resolve(first)?, rest.iter().map(|spec| resolve(spec)).collect::<Result<_, _>>()?))
        }
    }
}

/// Only a spec's first segment can name a backend. The rest goes to the agent untouched.
pub fn resolve(
    spec: &str,
    backends: &[String],
    default_backend: Option<&str>,
) -> Result<Route, CallProblem> {
    let spec = spec.trim();
    let (first, rest) = spec.split_once('/').unwrap_or((spec, ""));
    let named = backends.iter().find(|name| name.eq_ignore_ascii_case(first));
    let guessable =
        backends.iter().map(String::as_str).filter(|name| name.len() >= LEAST_GUESSED_BYTES);
    if let Some(meant) =
        near_miss(first, guessable).filter(|meant| named.is_none() && !first.starts_with(meant))
    {
        return Err(CallProblem::Invalid(format!(
            "the model \"{spec}\" names no backend. Did you mean \"{meant}{}\"? If it is a model of \
                 the default backend, write \"{}/{spec}\"",
            &spec[first.len()..],
            default_backend.unwrap_or("BACKEND"),
        )));
    }
    let (backend, model) = match named {
        Some(name) => (name.as_str(), rest),
        None => (default_backend.ok_or(CallProblem::NeedsDefaultBackend)?, spec),
    };
    Ok(Route { backend: backend.to_owned(), model: (!model.is_empty()).then(|| model.to_owned()) })
}

/// Fails unless `name` is one of the backends.
pub fn check_default(name: &str, backends: &[String]) -> Result<(), WorkflowError> {
    if backends.iter().any(|known| known.eq_ignore_ascii_case(name)) {
        return Ok(());
    }
    let hint = match near_miss(name, backends.iter().map(String::as_str)) {
        Some(meant) => format!("Did you mean \"{meant}\"?"),
        None => format!("The backends are {}", backends.join(", ")),
    };
    Err(WorkflowError::invalid(format!("there is no backend \"{name}\". {hint}")))
}

fn slip_for<'a>(option: &str, name: &str, known: impl Iterator<Item = &'a str>) -> Option<String> {
    let meant = near_miss(name, known)?;
    Some(format!("agent(): there is no {option} \"{name}\". Did you mean \"{meant}\"?"))
}
