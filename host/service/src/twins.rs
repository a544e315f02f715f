//! Finds a paused run with the same inputs as a new one, so that its work is not paid for twice.

use agentprism_core::RunId;
use agentprism_core::run::RunStatus;
use agentprism_engine::RunSpec;
use agentprism_store::Imports;

use crate::{Service, ServiceError};

const MOST_EXAMINED: usize = 50;

pub struct Twin {
    pub id: RunId,
    /// A sentence with no full stop.
    pub description: String,
}

impl Service {
    /// Returns the newest paused run with the same project, script, imports and args, unless a
    /// later such run has completed.
    pub(crate) async fn paused_twin(
        &self,
        spec: &RunSpec,
        imports: &Imports,
    ) -> Result<Option<Twin>, ServiceError> {
        if spec.mock || spec.reuse.is_some() {
            return Ok(None);
        }
        let project = spec.library.project.to_string_lossy().into_owned();
        let (script, args, imports) =
            (spec.script.text.clone(), spec.args.clone(), imports.clone());
        let found = self.store().await?.read(move |reader| {
            let runs = reader.runs_of_script(&project, &script, MOST_EXAMINED)?;
            for (id, _) in runs.into_iter().filter(|(_, its_args)| *its_args == args) {
                // A damaged run is no reason not to start another.
                let Ok(Some(run)) = reader.run(&id, None) else { continue };
                if !reader.admission(&run).is_ok_and(|it| it.pins.imports == imports) {
                    continue;
                }
                match (run.status, run.pause) {
                    (RunStatus::Completed, _) => break,
                    (RunStatus::Paused, Some(pause)) => {
                        let description = format!(
                            "run {id} has the same script and args, and is paused ({})",
                            pause.reason
                        );
                        return Ok(Some(Twin { id, description }));
                    }
                    _ => {}
                }
            }
            Ok(None)
        });
        Ok(found.await?)
    }
}

impl Twin {
    pub fn warning(&self) -> String {
        let Self { id, description } = self;
        format!(
            "{description}. This run takes none of its results. To keep them, stop this run and resume {id}"
        )
    }
}
