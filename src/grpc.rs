//! The gRPC edge: requests become calls of the coordinator, and errors become statuses.

mod admin;
mod desk;
mod status;
mod stream;
mod upload;
mod watch;

use std::sync::Arc;

use prost::Message;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;

use crate::coordinator::{Actor, Coordinator, Write};
use crate::error::Result;
use crate::skill::{Digest, Hasher};
use crate::state::Command;
use crate::watch::Watches;
use crate::wire::pb::admin_service_server::{self, AdminServiceServer};
use crate::wire::pb::desk_service_server::{self, DeskServiceServer};
use crate::wire::{given, pb};

/// The API's descriptors, comments and all, for reflection.
pub(crate) const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/api.bin"));
pub(crate) const SERVICES: [&str; 2] = [desk_service_server::SERVICE_NAME, admin_service_server::SERVICE_NAME];

/// The connection that a request came on. The listener puts it in each request's extensions.
#[derive(Clone, Default)]
pub(crate) struct Connection {
    /// Cancelling it closes the connection.
    pub close: CancellationToken,
}

/// Implements both services.
#[derive(Clone)]
struct Edge {
    coordinator: Arc<Coordinator>,
    watches: Arc<Watches>,
}

pub(crate) fn routes(watches: Arc<Watches>) -> Routes {
    let edge = Edge { coordinator: Arc::clone(&watches.coordinator), watches };
    Routes::new(DeskServiceServer::new(edge.clone())).add_service(AdminServiceServer::new(edge))
}

/// The digest of a request as it was sent, which tells a retry from another request with its id.
fn fingerprint(request: &impl Message) -> Digest {
    Digest::of(request.encode_to_vec())
}

impl Edge {
    async fn write(
        &self,
        request: Digest,
        options: Option<pb::WriteOptions>,
        command: Command,
    ) -> Result<Option<pb::WriteResult>> {
        let pb::WriteOptions { reason, request_id } = options.unwrap_or_default();
        // Requests of different kinds can have the same bytes.
        let request = given(request_id).map(|id| (id, Hasher::new(command.action()).digest(&request).finish()));
        Ok(Some(self.coordinator.write(Write { actor: Actor::Anonymous, reason, request, command }).await?.into()))
    }
}
