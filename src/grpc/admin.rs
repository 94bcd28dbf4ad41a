//! AdminService.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use tonic::{Request, Response, Status, Streaming};

use super::status::{answer, status};
use super::stream::{Out, chunked};
use super::{Edge, fingerprint};
use crate::catalog::{OverlayChange, Scope, Settings, SettingsChange};
use crate::coordinator::Actor;
use crate::state::{Command, Removal};
use crate::wire::pb::admin_service_server::AdminService;
use crate::wire::{given, pb, required};

type Answer<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl AdminService for Edge {
    type ListDesksStream = Out<pb::ListDesksResponse>;
    type ListOverlaysStream = Out<pb::ListOverlaysResponse>;
    type ListSubscribersStream = Out<pb::ListSubscribersResponse>;
    type ListInventoryStream = Out<pb::ListInventoryResponse>;
    type ExportStateStream = Out<pb::ExportStateResponse>;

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

    async fn list_inventory(&self, request: Request<pb::ListInventoryRequest>) -> Answer<Self::ListInventoryStream> {
        answer(async {
            let pb::ListInventoryRequest { name, content } = request.into_inner();
            let name = given(name).map(|name| name.parse()).transpose()?;
            let (inventory, skills) = self.coordinator.inventory(name.as_ref());
            let revision = inventory.revision.unwrap_or_default().0;
            let blank = move || pb::ListInventoryResponse { revision, ..Default::default() };
            let first = pb::ListInventoryResponse {
                warnings: inventory.warnings.into_iter().map(Into::into).collect(),
                ..blank()
            };
            let skipped = chunked(inventory.skipped.into_iter().map(Into::into), move |skipped| {
                pb::ListInventoryResponse { skipped, ..blank() }
            });
            let packages = chunked(inventory.packages.into_iter().map(Into::into), move |packages| {
                pb::ListInventoryResponse { packages, ..blank() }
            });
            let coordinator = Arc::clone(&self.coordinator);
            let skills = stream::iter(skills).then(move |(shared, mut skill)| {
                let coordinator = Arc::clone(&coordinator);
                async move {
                    if content {
                        coordinator.fill(&shared.skill, &mut skill).await.map_err(status)?;
                    }
                    Ok(pb::ListInventoryResponse { skills: vec![skill.into()], ..blank() })
                }
            });
            Ok(stream::iter([Ok(first)]).chain(skipped).chain(packages).chain(skills).boxed())
        })
        .await
    }

    async fn rescan(&self, request: Request<pb::RescanRequest>) -> Answer<pb::RescanResponse> {
        answer(async {
            let pb::RescanRequest { accept_removals, options } = request.into_inner();
            let written =
                self.coordinator.rescan(Actor::Anonymous, options.unwrap_or_default().reason, accept_removals).await?;
            Ok(pb::RescanResponse { result: Some(written.into()) })
        })
        .await
    }

    async fn install_skills(
        &self,
        request: Request<Streaming<pb::InstallSkillsRequest>>,
    ) -> Answer<pb::InstallSkillsResponse> {
        answer(async { Ok(pb::InstallSkillsResponse { result: self.upload(request.into_inner(), false).await? }) })
            .await
    }

    async fn remove_skills(&self, request: Request<pb::RemoveSkillsRequest>) -> Answer<pb::RemoveSkillsResponse> {
        answer(async {
            let sent = fingerprint(request.get_ref());
            let pb::RemoveSkillsRequest { target, options } = request.into_inner();
            let removal = match required(target, "skill or package")? {
                pb::remove_skills_request::Target::Skill(name) => Removal::Skill(name.parse()?),
                pb::remove_skills_request::Target::Package(name) => Removal::Package(name),
            };
            Ok(pb::RemoveSkillsResponse { result: self.write(sent, options, Command::Remove(removal)).await? })
        })
        .await
    }

    async fn import_state(
        &self,
        request: Request<Streaming<pb::ImportStateRequest>>,
    ) -> Answer<pb::ImportStateResponse> {
        answer(async { Ok(pb::ImportStateResponse { result: self.upload(request.into_inner(), true).await? }) }).await
    }

    async fn export_state(&self, _: Request<pb::ExportStateRequest>) -> Answer<Self::ExportStateStream> {
        answer(async { Ok(self.export()) }).await
    }
}
