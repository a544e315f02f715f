//! The skills that a definition names, whose text is added to its role.

use std::path::Path;

use agentprism_core::dialect::{OTHER_FOLDER, OWN_FOLDER};
use agentprism_core::file::{self, Unreadable};

use super::{Library, front_matter, is_absent};

const MOST_BYTES: usize = 128 << 10;

impl Library {
    /// Returns the prompt text for the skill with this name, if there is one. A plugin's agent
    /// looks in that plugin's folder first.
    pub(super) fn skill(
        &self,
        name: &str,
        plugin: Option<&Path>,
    ) -> Result<Option<String>, Unreadable> {
        let name = name.split_once(':').filter(|_| plugin.is_some()).map_or(name, |(_, name)| name);
        if name.starts_with('.') || name.contains('/') {
            return Ok(None);
        }
        let folders = [OWN_FOLDER, OTHER_FOLDER].into_iter().flat_map(|tool| {
            self.levels().map(move |root| root.join(tool).join("skills").join(name))
        });
        for folder in plugin.map(|root| root.join("skills").join(name)).into_iter().chain(folders) {
            let path = folder.join("SKILL.md");
            if !is_absent(&path) {
                let text = front_matter::body(&file::read(&path, MOST_BYTES)?);
                let place = folder.display();
                return Ok(Some(format!(
                    "The skill \"{name}\", whose files are in {place}:\n\n{text}"
                )));
            }
        }
        Ok(None)
    }
}
