//! Connects a Watch stream to its session.

use std::sync::Arc;

use futures_util::{StreamExt, future, stream};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Streaming;

use super::Call;
use super::status::status;
use super::stream::{Out, next, unreadable};
use crate::catalog::{Change, Hidden, Resolved};
use crate::error::{Error, Result};
use crate::skill::DeskName;
use crate::state::{Actor, Claim};
use crate::watch::{End, Incoming, Kind, Outgoing, Start, Watches};
use crate::wire::pb::watch_request::Request;
use crate::wire::pb::watch_response::Response;
use crate::wire::{given, pb, skill_name};

const ID_BYTES: usize = 128;

/// The session is a task of its own, because a stream whose reader is blocked is never polled.
pub(super) fn open(
    watches: Arc<Watches>,
    Call { actor, connection, .. }: Call,
    mut requests: Streaming<pb::WatchRequest>,
) -> Out<pb::WatchResponse> {
    let (out, outgoing) = mpsc::channel(1);
    let interval = watches.heartbeat.try_into().ok();
    let session = tokio::spawn(async move {
        let start = start(actor, Box::pin(next(&mut requests)).await?)?;
        let desk = start.desk.clone();
        let incoming =
            requests.filter_map(|request| future::ready(incoming(request.map_err(unreadable), &desk).transpose()));
        match watches.serve(start, incoming, out).await {
            End::Closed => Ok(()),
            End::Failed(error) => Err(error),
            End::Stalled => {
                tracing::warn!(%desk, "closing a connection whose watch has taken nothing for {:?}", watches.stall);
                connection.close.cancel();
                Ok(())
            }
        }
    });
    let end = stream::once(session).filter_map(|ended| {
        let ended = ended.unwrap_or_else(|panic| Err(Error::new(crate::Reason::Internal, panic.to_string())));
        future::ready(ended.err().map(|error| Err(status(error))))
    });
    Box::pin(ReceiverStream::new(outgoing).map(move |message| Ok(response(message, interval))).chain(end))
}

fn start(actor: Actor, first: Option<pb::WatchRequest>) -> Result<Start> {
    let Some(Request::Start(start)) = first.and_then(|first| first.request) else {
        return Err(Error::invalid("the first message of a watch must be `start`"));
    };
    if start.subscriber_id.len() > ID_BYTES || start.subscriber_id.contains(char::is_control) {
        return Err(Error::invalid(format!("a subscriber id has at most {ID_BYTES} bytes, and no control characters")));
    }
    let desk: DeskName = start.desk.parse()?;
    let cursor = given(start.cursor).map(|cursor| Claim::parse(&cursor, &desk)).transpose()?;
    Ok(Start { actor, desk, cursor, subscriber: given(start.subscriber_id) })
}

/// `None` for a kind of message that only a newer client knows.
fn incoming(request: Result<pb::WatchRequest>, desk: &DeskName) -> Result<Option<Incoming>> {
    Ok(match request?.request {
        Some(Request::Start(_)) => return Err(Error::invalid("a watch has one `start`; open another stream")),
        Some(Request::Ack(ack)) => {
            let hidden =
                ack.hidden.into_iter().map(|hidden| Ok(Hidden::for_needs(skill_name(&hidden.name)?, hidden.missing)));
            Some(Incoming::Ack { cursor: Claim::parse(&ack.cursor, desk)?, hidden: hidden.collect::<Result<_>>()? })
        }
        Some(Request::Goodbye(_)) => Some(Incoming::Goodbye),
        None => None,
    })
}

fn response(message: Outgoing, interval: Option<prost_types::Duration>) -> pb::WatchResponse {
    let response = match message {
        Outgoing::Heartbeat { revision, cursor } => {
            Response::Heartbeat(pb::Heartbeat { revision: revision.0, cursor: cursor.into(), interval })
        }
        Outgoing::Chunk { revision, kind, changes, cursor, urgent } => {
            let mut update = pb::Update {
                revision: revision.0,
                snapshot: kind != Kind::Difference,
                reset: kind == Kind::Reset,
                last: cursor.is_some(),
                urgent,
                cursor: cursor.map(Into::into).unwrap_or_default(),
                ..pb::Update::default()
            };
            for change in changes {
                match change {
                    Change::Put(Resolved::Usable(entry)) => update.upserted.push(entry.as_ref().into()),
                    Change::Put(Resolved::Hidden(hidden)) => update.hidden.push(hidden.into()),
                    Change::Remove(name) => update.removed.push(name.to_string()),
                }
            }
            Response::Update(update)
        }
    };
    pb::WatchResponse { response: Some(response) }
}
