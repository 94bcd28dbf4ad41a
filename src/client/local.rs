//! A catalog with no coordinator: from folders on this machine, and from skills given in code.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;

use super::catalog::sealed::Sealed;
use super::{Catalog, Skills, SystemHost};
use crate::catalog::{
    Entry, Explanation, Inventory, InventorySkill, LoadedSkill, Overlay, OwnSkill, Place, Resolved, ScopeData,
    Selector, SharedLayer, SharedSkill, Source, Standing, Tier, View, not_found,
};
use crate::error::{Error, Reason, Result};
use crate::skill::{Digest, Draft, Host, Skill, SkillName};
use crate::workspace::{Found, Keep, Roots, Scan, Scanner, read_file};

/// One desk's skills with no coordinator. The tiers, lists and overlays are the same, and the
/// folders are read afresh at each call.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> skilldesk::Result<()> {
/// use skilldesk::{Draft, Local, Roots, Skills};
///
/// let local = Local::new(Roots::default().workspace("examples/workspace")).deny(["tag:equities"])?;
/// local.add(Draft::new("flatten", "Closes every position.", "1. Cancel open orders."))?;
/// assert_eq!(local.load("flatten").await?.body, "1. Cancel open orders.");
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Local {
    shared: Arc<Mutex<Scanner>>,
    agent: Option<(PathBuf, Arc<Mutex<Scanner>>)>,
    in_code: Arc<Mutex<BTreeMap<SkillName, InCode>>>,
    scope: ScopeData,
    host: Arc<dyn Host>,
}

#[derive(Clone)]
struct InCode {
    shared: Arc<SharedSkill>,
    blobs: Arc<HashMap<Digest, Bytes>>,
    frontmatter: serde_json::Value,
}

/// What one reading of the folders found.
struct Look {
    view: View,
    scans: [Scan; 2],
    in_code: BTreeMap<SkillName, InCode>,
}

impl Default for Local {
    /// No folders: only the skills that are added.
    fn default() -> Self {
        Self::new(Roots::default())
    }
}

impl Local {
    /// Reads installed skills and packages from these folders. One that is missing is an error at each call.
    pub fn new(roots: Roots) -> Self {
        let shared = Arc::new(Mutex::new(Scanner::new(roots, Keep::All)));
        Self { shared, agent: None, in_code: Arc::default(), scope: ScopeData::default(), host: Arc::new(SystemHost) }
    }

    /// Reads the desk's own skills from this folder, which need not exist yet.
    pub fn agent_folder(mut self, folder: impl Into<PathBuf>) -> Self {
        let folder = folder.into();
        self.agent =
            Some((folder.clone(), Arc::new(Mutex::new(Scanner::new(Roots::default().installed(folder), Keep::All)))));
        self
    }

    /// Shows only the shared skills that these items pick. See [`Selector`].
    pub fn allow(mut self, items: impl IntoIterator<Item: AsRef<str>>) -> Result<Self> {
        Arc::make_mut(&mut self.scope.settings).allow = Some(selectors(items)?);
        Ok(self)
    }

    /// Hides the skills of any tier that these items pick. See [`Selector`].
    pub fn deny(mut self, items: impl IntoIterator<Item: AsRef<str>>) -> Result<Self> {
        Arc::make_mut(&mut self.scope.settings).deny.get_or_insert_default().extend(selectors(items)?);
        Ok(self)
    }

    /// Hides the skills that want any other capability than these.
    pub fn capabilities(mut self, granted: impl IntoIterator<Item: Into<String>>) -> Self {
        Arc::make_mut(&mut self.scope.settings).capabilities = Some(granted.into_iter().map(Into::into).collect());
        self
    }

    /// Adjusts one skill.
    pub fn overlay(mut self, name: &str, overlay: Overlay) -> Result<Self> {
        self.scope.overlays.insert(name.parse()?, Arc::new(overlay));
        Ok(self)
    }

    /// The machine that needs are checked against. The default is this one.
    pub fn host(mut self, host: impl Host + 'static) -> Self {
        self.host = Arc::new(host);
        self
    }

    /// Adds an installed skill, which ranks below those on disk. Its name must be new among those added.
    pub fn add(&self, draft: Draft) -> Result<Arc<Entry>> {
        let (reading, blobs) = draft.read()?;
        let name = reading.skill.name().clone();
        let place = Place { source: Source::Uploaded, path: name.to_string() };
        let shared = Arc::new(SharedSkill::new(place, None, Arc::new(reading.skill)));
        let mut in_code = self.in_code.lock();
        if in_code.contains_key(&name) {
            return Err(Error::new(
                Reason::SkillExists,
                format!("a skill named {name} was added already; remove it first"),
            ));
        }
        let blobs = Arc::new(blobs.into_iter().map(|blob| (blob.digest, blob.bytes)).collect());
        in_code.insert(name, InCode { shared: Arc::clone(&shared), blobs, frontmatter: reading.frontmatter });
        Ok(Arc::clone(&shared.entry))
    }

    /// A skill that was added, as it was given, even if it is shadowed or hidden.
    pub fn get(&self, name: &str) -> Option<LoadedSkill> {
        self.in_code.lock().get(&name.parse().ok()?).map(InCode::loaded)
    }

    /// Takes out a skill that was added, and gives it back.
    pub fn remove(&self, name: &str) -> Result<LoadedSkill> {
        let (name, mut in_code) = (name.parse()?, self.in_code.lock());
        in_code.remove(&name).map(|skill| skill.loaded()).ok_or_else(|| not_found(&name, in_code.keys()))
    }

    /// Every skill in the folders or added in code, shadowed ones too, and every file that gave none.
    pub async fn inventory(&self) -> Result<Inventory> {
        self.with_look(|Look { view, scans: [shared, agent], in_code }, _| {
            let mut layer = SharedLayer::default();
            in_code.values().for_each(|skill| layer.insert(Arc::clone(&skill.shared)));
            let mut inventory = shared.inventory(layer);
            for skill in inventory.skills.iter_mut().filter(|skill| skill.frontmatter.is_null()) {
                let Some(given) = in_code.get(&skill.name) else { continue };
                (skill.body, skill.frontmatter) = (given.loaded().body, given.frontmatter.clone());
            }
            for found in agent.found {
                let standing = if view.shared.winner(found.shared.skill.name()).is_some() {
                    Standing::Shadowed
                } else {
                    Standing::Winner
                };
                let skill = InventorySkill { tier: Tier::Agent, standing, ..InventorySkill::of(&found.shared) };
                inventory.skills.push(found.complete(skill));
            }
            inventory.skills.sort_by(|a, b| a.name.cmp(&b.name));
            inventory.skipped.extend(agent.skipped.into_iter().map(|skipped| skipped.skip));
            Ok(inventory)
        })
        .await
    }

    fn look(&self) -> Result<Look> {
        let shared = self.shared.lock().scan_all()?;
        let agent = self.agent.as_ref().filter(|(folder, _)| !matches!(folder.try_exists(), Ok(false)));
        let agent = agent.map(|(_, scanner)| scanner.lock().scan_all()).transpose()?.unwrap_or_default();
        let in_code = self.in_code.lock().clone();
        let mut layer = SharedLayer::default();
        shared.found.iter().for_each(|found| layer.insert(Arc::clone(&found.shared)));
        in_code.values().for_each(|skill| layer.insert(Arc::clone(&skill.shared)));
        let own = |Found { shared, .. }: &Found| {
            (shared.skill.name().clone(), OwnSkill { skill: Arc::clone(&shared.skill), archived: false })
        };
        let desk = ScopeData { own: agent.found.iter().map(own).collect(), ..self.scope.clone() };
        Ok(Look {
            view: View { shared: Arc::new(layer), desk: Arc::new(desk), ..View::default() },
            scans: [shared, agent],
            in_code,
        })
    }

    /// Reads the folders, off the runtime's own threads.
    async fn with_look<T: Send + 'static>(
        &self,
        work: impl FnOnce(Look, &dyn Host) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let local = self.clone();
        let done = tokio::task::spawn_blocking(move || work(local.look()?, &*local.host)).await;
        done.map_err(|error| Error::new(Reason::Internal, error.to_string()))?
    }
}

fn selectors(items: impl IntoIterator<Item: AsRef<str>>) -> Result<Vec<Selector>> {
    items.into_iter().map(|item| item.as_ref().parse()).collect()
}

impl InCode {
    fn blob(&self, digest: &Digest) -> Bytes {
        self.blobs.get(digest).cloned().unwrap_or_default()
    }

    fn loaded(&self) -> LoadedSkill {
        LoadedSkill::new(Arc::clone(&self.shared.entry), &self.shared.skill, &self.blob(&self.shared.skill.body))
    }
}

impl Look {
    fn find(&self, name: &SkillName, host: &dyn Host) -> Result<(Arc<Entry>, Arc<Skill>)> {
        let (entry, skill) = self.view.find(name)?;
        Ok((Resolved::Usable(entry).on(Some(host)).usable()?, skill))
    }

    /// The skill's instructions, or the file that has this digest.
    fn blob(&self, skill: &Arc<Skill>, digest: Digest) -> Result<Bytes> {
        let found =
            self.scans.iter().flat_map(|scan| &scan.found).find(|found| Arc::ptr_eq(&found.shared.skill, skill));
        let Some(detail) = found.and_then(|found| found.detail.as_ref()) else {
            return Ok(self.in_code.get(skill.name()).map(|skill| skill.blob(&digest)).unwrap_or_default());
        };
        let file =
            skill.files.iter().zip(&detail.paths).find(|(file, _)| file.digest == digest && digest != skill.body);
        let Some((file, path)) = file else { return Ok(detail.body.clone()) };
        let unreadable =
            |cause: String| Error::new(Reason::PathUnreadable, format!("cannot read {}: {cause}", path.display()));
        let bytes = read_file(path, file.size).map_err(|error| unreadable(error.to_string()))?;
        if Digest::of(&bytes) == digest {
            Ok(bytes.into())
        } else {
            Err(unreadable("it is being changed; try again".into()))
        }
    }
}

impl Sealed for Local {}

#[async_trait]
impl Skills for Local {
    async fn catalog(&self) -> Result<Catalog> {
        self.with_look(|look, host| Ok(Catalog::checked(look.view.catalog(), Some(host)))).await
    }

    async fn load(&self, name: &str) -> Result<LoadedSkill> {
        let name = name.parse()?;
        self.with_look(move |look, host| {
            let (entry, skill) = look.find(&name, host)?;
            Ok(LoadedSkill::new(entry, &skill, &look.blob(&skill, skill.body)?))
        })
        .await
    }

    async fn read_file(&self, name: &str, path: &str) -> Result<Bytes> {
        let (name, path) = (name.parse()?, path.to_owned());
        self.with_look(move |look, host| {
            let (_, skill) = look.find(&name, host)?;
            look.blob(&skill, skill.file_or_error(&path)?.digest)
        })
        .await
    }

    async fn explain(&self, name: &str) -> Result<Explanation> {
        let name = name.parse()?;
        self.with_look(move |look, host| {
            let mut why = look.view.explain(&name);
            for skipped in look.scans.iter().flat_map(|scan| &scan.skipped).filter(|skipped| skipped.may_be(&name)) {
                why.note("skipped", skipped.did_not_load());
            }
            Ok(why.on(host))
        })
        .await
    }
}
