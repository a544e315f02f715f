//! One SQLite database that holds every run of a user. This is not a public API.
//!
//! One thread writes, and commits together whatever is waiting. A run's owner writes through a
//! [`RunWriter`]; everyone else, in any process, reads through [`Store::read`].

mod changes;
mod column;
mod error;
mod lease;
mod reader;
mod schema;
mod writer;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rusqlite::Connection;

pub use changes::{Change, JournalEntry, NewRun, NoteKind};
pub use error::StoreError;
pub use reader::{CallRecord, Reader, RunRecord};
pub use writer::RunWriter;

use crate::error::Problem;
use crate::lease::Lease;
use crate::writer::Queue;

#[derive(Clone)]
pub struct Store {
    root: Arc<Path>,
    queue: Queue,
    reader: Arc<Mutex<Connection>>,
}

impl Store {
    /// Creates the store if there is none, and migrates an older one.
    pub async fn open(root: PathBuf) -> Result<Self, StoreError> {
        let root = Arc::<Path>::from(root);
        let opened = root.clone();
        blocking(&root, move || {
            let queue = Queue::start(schema::open(&opened)?, opened.clone())?;
            let reader = Arc::new(Mutex::new(schema::connect(&opened)?));
            Ok(Self { root: opened, queue, reader })
        })
        .await
    }

    /// The run is durable, and owned by this process, when this returns.
    pub async fn create_run(&self, run: NewRun) -> Result<RunWriter, StoreError> {
        let (root, id) = (self.root.clone(), run.id.clone());
        let lease = blocking(&self.root, move || Ok(Lease::acquire(&root, &id)?)).await?;
        let writer = RunWriter::new(self.queue.clone(), run.id.clone(), lease);
        writer.commit(&mut vec![Change::Create(Box::new(run))]).await?;
        Ok(writer)
    }

    /// All that `read` sees is from one moment.
    pub async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Reader) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let (root, connection) = (self.root.clone(), self.reader.clone());
        let work = move || {
            let mut connection = connection.lock();
            Ok(read(&Reader::new(connection.transaction()?, &root)))
        };
        blocking(&self.root, work).await?
    }
}

async fn blocking<T: Send + 'static>(
    root: &Path,
    work: impl FnOnce() -> Result<T, Problem> + Send + 'static,
) -> Result<T, StoreError> {
    let done = tokio::task::spawn_blocking(work).await.map_err(std::io::Error::from);
    done.map_err(Problem::from).flatten().map_err(|problem| StoreError::new(root, problem))
}
