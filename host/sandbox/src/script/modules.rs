//! Hosts the interface `modules`. For a runtime that lacks it, no source has dependencies.

pub use self::bindings::exports::agentprism::script_runtime::modules::{
    Dependency, Guest, GuestIndices as Indices, Language, Source,
};
use super::{Fault, Halted, Position, ScriptInstance};
use crate::limits::enter;

mod bindings {
    wasmtime::component::bindgen!({
        path: "wit/script-runtime",
        world: "script-modules",
        exports: { default: async },
        with: { "agentprism:script-runtime/types": crate::script::bindings::agentprism::script_runtime::types },
    });
}

impl ScriptInstance {
    pub async fn dependencies(
        &mut self,
        source: &Source,
    ) -> Result<Result<Vec<Dependency>, Fault>, Halted> {
        let Some(modules) = &self.modules else { return Ok(Ok(Vec::new())) };
        let result = modules.call_dependencies(enter(&mut self.store), source).await;
        result.map_err(|error| self.halted(error))
    }

    pub async fn link(&mut self, source: &Source, targets: &[u32]) -> Result<(), Halted> {
        let Some(modules) = &self.modules else { return Ok(()) };
        let result = modules.call_link(enter(&mut self.store), source, targets).await;
        result.map_err(|error| self.halted(error))
    }

    pub async fn locate_in_meta(mut self, workflow: &Source, path: &[String]) -> Option<Position> {
        let located =
            self.modules?.call_locate_in_meta(enter(&mut self.store), workflow, path).await;
        located.ok()?
    }
}
