//! The model, the thinking level and the mode. No command here writes to pi's settings.

use agent_client_protocol as acp;
use agent_client_protocol::v1::schema::{
    ConfigOptionUpdate, CurrentModeUpdate, SessionConfigOption,
    SessionConfigOptionCategory as Category, SessionConfigSelectOption as Choice, SessionMode,
    SessionModeState, SessionUpdate, SetSessionConfigOptionResponse,
};
use serde::de::IgnoredAny;

use super::live::Live;
use crate::client::Empty;
use crate::failure::invalid;
use crate::pi::wire::{Command, Levels, Model, Models, State};
use crate::pi::{Fault, Pi};

const MODEL: &str = "model";
const THOUGHT_LEVEL: &str = "thought_level";
const MODE: &str = "mode";

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Auto,
    Ask,
}

impl Mode {
    const ALL: [Self; 2] = [Self::Auto, Self::Ask];

    fn id(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Ask => "ask",
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Auto => "Never ask",
            Self::Ask => "Ask before each tool call",
        }
    }

    fn parse(id: &str) -> acp::Result<Self> {
        choose(MODE, id, &Self::ALL, |mode| mode.id().to_owned()).copied()
    }

    pub fn state(self) -> SessionModeState {
        let modes = Self::ALL.map(|mode| SessionMode::new(mode.id(), mode.name()));
        SessionModeState::new(self.id(), modes.into())
    }
}

/// What pi is using, and what else it could use.
pub struct Offer {
    pub state: State,
    models: Vec<Model>,
    levels: Vec<String>,
}

impl Offer {
    pub async fn read(pi: &mut Pi) -> Result<Self, Fault> {
        let state = pi.call(Command::GetState).await?;
        let Models { models } = pi.call(Command::GetAvailableModels).await?;
        let Levels { levels } = pi.call(Command::GetAvailableThinkingLevels).await?;
        Ok(Self { state, models, levels })
    }

    pub fn has_no_models(&self) -> bool {
        self.models.is_empty()
    }

    pub fn options(self, mode: Mode) -> Vec<SessionConfigOption> {
        let select = |id, name, current: String, choices: Vec<Choice>, category: Category| {
            SessionConfigOption::select(id, name, current, choices).category(category)
        };
        let current = self.state.model.as_ref().map(value).unwrap_or_default();
        // `--model` accepts an id that pi does not list.
        let unlisted = self.state.model.filter(|_| self.models.iter().all(|m| value(m) != current));
        let models = self.models.iter().chain(&unlisted).map(|model| {
            let name = model.name.as_ref().unwrap_or(&model.id);
            Choice::new(value(model), format!("{name} ({})", model.provider))
        });
        let levels = self.levels.iter().map(|level| Choice::new(level.clone(), level)).collect();
        let modes = Mode::ALL.map(|mode| Choice::new(mode.id(), mode.name())).into();
        let level = self.state.thinking_level;
        vec![
            select(MODEL, "Model", current, models.collect(), Category::Model),
            select(THOUGHT_LEVEL, "Thinking level", level, levels, Category::ThoughtLevel),
            select(MODE, "Mode", mode.id().to_owned(), modes, Category::Mode),
        ]
    }
}

impl Live {
    pub async fn set_option(
        &mut self,
        id: &str,
        wanted: &str,
    ) -> acp::Result<SetSessionConfigOptionResponse> {
        choose("option", id, &[MODEL, THOUGHT_LEVEL, MODE], |id| id.to_string())?;
        let offer = Offer::read(&mut self.pi).await?;
        match id {
            MODEL if offer.state.model.as_ref().is_some_and(|model| value(model) == wanted) => {}
            MODEL => {
                let Model { provider, id, .. } = choose(MODEL, wanted, &offer.models, value)?;
                self.pi.call::<IgnoredAny>(Command::SetModel { provider, model_id: id }).await?;
            }
            // pi accepts any level, and uses the nearest that it has.
            THOUGHT_LEVEL => {
                let level = choose(THOUGHT_LEVEL, wanted, &offer.levels, String::clone)?;
                self.pi.call::<IgnoredAny>(Command::SetThinkingLevel { level }).await?;
            }
            _ => {
                self.mode = Mode::parse(wanted)?;
                let update = CurrentModeUpdate::new(self.mode.id());
                self.client.update(SessionUpdate::CurrentModeUpdate(update)).await;
            }
        }
        let offer = Offer::read(&mut self.pi).await?;
        let level = &offer.state.thinking_level;
        if id == THOUGHT_LEVEL && level != wanted {
            return Err(invalid(format!("pi chose the {THOUGHT_LEVEL} {level:?}, not {wanted:?}")));
        }
        Ok(SetSessionConfigOptionResponse::new(offer.options(self.mode)))
    }

    pub async fn set_mode(&mut self, id: &str) -> acp::Result<Empty> {
        self.mode = Mode::parse(id)?;
        let update = ConfigOptionUpdate::new(Offer::read(&mut self.pi).await?.options(self.mode));
        self.client.update(SessionUpdate::ConfigOptionUpdate(update)).await;
        Ok(Empty {})
    }
}

fn value(model: &Model) -> String {
    format!("{}/{}", model.provider, model.id)
}

fn choose<'a, T>(
    what: &str,
    wanted: &str,
    offered: &'a [T],
    name: impl Fn(&T) -> String,
) -> acp::Result<&'a T> {
    offered.iter().find(|choice| name(choice) == wanted).ok_or_else(|| {
        let names: Vec<_> = offered.iter().map(&name).collect();
        invalid(format!("unknown {what} {wanted:?}; on offer: {}", names.join(", ")))
    })
}
