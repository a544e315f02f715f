//! An instance of the script runtime as a REPL's workspace.

use std::sync::Arc;

use wasmtime::component::WasmList;

use super::{Effect, Halted, ScriptInstance, ScriptRuntime};
use crate::GuestLimits;
use crate::limits::enter;

/// Returns the JSON that the guest gets from the supervisor's `observe`.
pub type View = Arc<dyn Fn() -> String + Send + Sync>;

impl ScriptRuntime {
    /// Restores a workspace from a memory image, or opens a new one if `image` is empty.
    pub async fn workspace(
        &self,
        limits: GuestLimits,
        view: View,
        image: &[u8],
    ) -> Result<ScriptInstance, Halted> {
        let mut instance = self.instantiate(limits).await?;
        let ScriptInstance { store, world, .. } = &mut instance;
        store.data_mut().view = Some(view);
        let workspace = world.agentprism_script_runtime_workspace();
        let opened = async {
            if image.is_empty() {
                return workspace.call_open(enter(store)).await;
            }
            workspace.call_prepare_restore(enter(store), image.len() as u32).await?;
            workspace.call_restore(enter(store), image).await
        };
        match opened.await {
            Ok(()) => Ok(instance),
            Err(error) => Err(instance.halted(error)),
        }
    }
}

impl ScriptInstance {
    pub async fn evaluate(&mut self, cell: u32, source: &str) -> Result<Vec<Effect>, Halted> {
        let workspace = self.world.agentprism_script_runtime_workspace();
        let result = workspace.call_evaluate(enter(&mut self.store), cell, source).await;
        result.map_err(|error| self.halted(error))
    }

    pub async fn interrupt(&mut self) -> Result<Vec<Effect>, Halted> {
        let workspace = self.world.agentprism_script_runtime_workspace();
        let result = workspace.call_interrupt(enter(&mut self.store)).await;
        result.map_err(|error| self.halted(error))
    }

    pub async fn abandon(&mut self, request: u32) -> Result<Vec<Effect>, Halted> {
        let workspace = self.world.agentprism_script_runtime_workspace();
        let result = workspace.call_abandon(enter(&mut self.store), request).await;
        result.map_err(|error| self.halted(error))
    }

    /// Borrows the workspace's memory image from the instance, without copying it.
    pub async fn image(&mut self) -> Result<&[u8], Halted> {
        let snapshot = *self.world.agentprism_script_runtime_workspace().func_snapshot().func();
        let listed = async {
            snapshot
                .typed::<(), (WasmList<u8>,)>(&self.store)?
                .call_async(enter(&mut self.store), ())
                .await
        };
        match listed.await {
            Ok((list,)) => Ok(list.as_le_slice(&self.store)),
            Err(error) => Err(self.halted(error)),
        }
    }
}
