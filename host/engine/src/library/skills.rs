//! The skills that a definition names, whose text is added to its role.

use agentprism_core::dialect::{OTHER_FOLDER, OWN_FOLDER};
use agentprism_core::file::{self, Unreadable};

use super::{Library, front_matter, is_absent};

const MOST_BYTES: usize = 128 << 10;

impl Library {
    /// The paragraphs that give an agent this skill, if there is one of the name.
    pub(super) fn skill(&self, name: &str) -> Result<Option<String>, Unreadable> {
        if name.starts_with('.') || name.contains('/') {
            return Ok(None);
        }
        let folders = [OWN_FOLDER, OTHER_FOLDER].into_iter().flat_map(|tool| {
            self.levels().map(move |root| root.join(tool).join("skills").join(name))
        });
        for folder in folders {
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
