//! AdminService.

use tonic::{Request, Response, Status};

use super::status::answer;
use super::stream::{Out, chunked};
use super::{Edge, fingerprint};
use crate::catalog::{OverlayChange, Scope, Settings, SettingsChange};
use crate::state::Command;
use crate::wire::pb::admin_service_server::AdminService;
use crate::wire::{given, pb};

type Answer<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl AdminService for Edge {
    type ListDesksStream = Out<pb::ListDesksResponse>;
    type ListOverlaysStream = Out<pb::ListOverlaysResponse>;
    type ListSubscribersStream = Out<pb::ListSubscribersResponse>;

    async fn update_settings(&self, request: Request<pb::UpdateSettingsRequest>) -> Answer<pb::UpdateSettingsResponse> {
        answer(async {
            let sent = fingerprint(request.get_ref());
            let pb::UpdateSettingsRequest { scope, set, unset, options } = request.into_inner();
            let change = SettingsChange::from_wire(set.unwrap_or_default().try_into()?, &unset)?;
            let command = Command::Settings { scope: scope.try_into()?, change };
            Ok(pb::UpdateSettingsResponse { result: self.write(sent, options, command).await? })
        })
        .await
    }

    async fn get_settings(&self, request: Request<pb::GetSettingsRequest>) -> Answer<pb::GetSettingsResponse> {
        answer(async {
            let (revision, scopes) = self.coordinator.settings(&request.into_inner().scope.try_into()?);
            let one = |(scope, settings): (Scope, Settings)| pb::ScopeSettings {
                scope: Some(scope.into()),
                settings: Some(settings.into()),
            };
            Ok(pb::GetSettingsResponse { scopes: scopes.into_iter().map(one).collect(), revision: revision.0 })
        })
        .await
    }

    async fn list_desks(&self, _: Request<pb::ListDesksRequest>) -> Answer<Self::ListDesksStream> {
        answer(async {
            let desks = self.coordinator.desks(self.watches.fleet.connected());
            Ok(chunked(desks.into_iter().map(Into::into), |desks| pb::ListDesksResponse { desks }))
        })
        .await
    }

    async fn update_overlay(&self, request: Request<pb::UpdateOverlayRequest>) -> Answer<pb::UpdateOverlayResponse> {
        answer(async {
            let sent = fingerprint(request.get_ref());
            let pb::UpdateOverlayRequest { scope, name, set, unset, options } = request.into_inner();
            let change = OverlayChange::from_wire(set.unwrap_or_default().into(), &unset)?;
            let command = Command::Overlay { scope: scope.try_into()?, name: name.parse()?, change };
            Ok(pb::UpdateOverlayResponse { result: self.write(sent, options, command).await? })
        })
        .await
    }

    async fn list_overlays(&self, request: Request<pb::ListOverlaysRequest>) -> Answer<Self::ListOverlaysStream> {
        answer(async {
            let pb::ListOverlaysRequest { scope, name } = request.into_inner();
            let name = given(name).map(|name| name.parse()).transpose()?;
            let overlays = self.coordinator.overlays(&scope.try_into()?, name.as_ref());
            Ok(chunked(overlays.into_iter().map(Into::into), |overlays| pb::ListOverlaysResponse { overlays }))
        })
        .await
    }

    async fn list_subscribers(
        &self,
        request: Request<pb::ListSubscribersRequest>,
    ) -> Answer<Self::ListSubscribersStream> {
        answer(async {
            let desk = given(request.into_inner().desk).map(|desk| desk.parse()).transpose()?;
            let subscribers = self.watches.fleet.subscribers(desk.as_ref()).into_iter();
            Ok(chunked(subscribers.map(Into::into), |subscribers| pb::ListSubscribersResponse { subscribers }))
        })
        .await
    }
}
