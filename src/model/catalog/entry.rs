//! What a catalog says of one skill.

use std::sync::Arc;

use itertools::Itertools;

use super::Overlay;
use crate::error::{Error, Reason, Result};
use crate::model::skill::{
    self, Call, Digest, FileInfo, Hasher, Host, Manifest, Need, NeedKind, Skill, SkillName, Step,
};

/// Where a skill comes from. An earlier tier beats a later one.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, strum::Display, strum::IntoStaticStr,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum Tier {
    /// Installed by the firm.
    Installed,
    /// Part of a package.
    Package,
    /// Written by the desk's own agent.
    Agent,
}

impl Tier {
    /// The tier in lower case.
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// A skill as one desk sees it, without its instructions or files.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// The skill's fields, with the overlay's description and examples in place. Its needs include those of every skill
    /// that it depends on.
    pub manifest: Arc<Manifest>,
    /// Where the skill comes from.
    pub tier: Tier,
    /// The name of the skill's package. `None` outside the package tier.
    pub package: Option<String>,
    /// The overlays' notes, from the widest scope to the narrowest. Empty if there are none.
    pub note: String,
    /// Whether the skill is a pipeline: one with steps that a runner can execute.
    pub pipeline: bool,
    /// In the agent tier, whether a reviewer approved this version. See [`Entry::is_unreviewed`].
    pub reviewed: bool,
    /// Whether the firm features it for this desk, so that a prompt lists it first, and whole.
    pub featured: bool,
    /// Changes whenever anything that the desk sees of the skill does, except `reviewed` and `featured`.
    pub digest: Digest,
    /// The digest of the skill's paths, bytes and execute bits. It identifies a version, whatever the overlays.
    pub content_digest: Digest,
}

impl Entry {
    /// The skill's name.
    pub fn name(&self) -> &SkillName {
        &self.manifest.name
    }

    /// The description that the desk should use.
    pub fn description(&self) -> &str {
        &self.manifest.description
    }

    /// Whether an agent wrote this version and no reviewer approved it. Always false for a shared skill.
    pub fn is_unreviewed(&self) -> bool {
        self.tier == Tier::Agent && !self.reviewed
    }

    pub(super) fn new(
        skill: &Skill,
        tier: Tier,
        package: Option<&str>,
        overlay: Overlay,
        more_needs: Vec<Need>,
    ) -> Self {
        let mut manifest = Arc::clone(&skill.manifest);
        if let Some(description) = overlay.description {
            Arc::make_mut(&mut manifest).description = description;
        }
        if let Some(examples) = overlay.examples {
            Arc::make_mut(&mut manifest).examples = examples;
        }
        if !more_needs.is_empty() {
            let needs = &mut Arc::make_mut(&mut manifest).needs;
            *needs = needs.drain(..).chain(more_needs).sorted().dedup().collect();
        }
        let note = overlay.note.unwrap_or_default();
        Self {
            digest: entry_digest(skill, &manifest, tier, package, &note),
            manifest,
            tier,
            package: package.map(String::from),
            note,
            pipeline: !skill.steps.is_empty(),
            reviewed: false,
            featured: false,
            content_digest: skill.content_digest,
        }
    }

    /// The entry of a desk's own skill as it was written, with no overlay.
    #[cfg(feature = "server")]
    pub(crate) fn of_own(skill: &Skill) -> Self {
        Self::new(skill, Tier::Agent, None, Overlay::default(), Vec::new())
    }

    /// All that tells this entry from another of its name.
    pub(crate) fn version(&self) -> EntryVersion {
        EntryVersion { digest: self.digest, reviewed: self.reviewed, featured: self.featured }
    }

    /// Why this host cannot use the skill, if it cannot.
    pub(crate) fn hidden_on(&self, host: &dyn Host) -> Option<Hidden> {
        let missing = skill::missing(&self.manifest.needs, host);
        (!missing.is_empty()).then(|| Hidden::for_needs(self.name().clone(), missing))
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct EntryVersion {
    digest: Digest,
    reviewed: bool,
    featured: bool,
}

/// Clients keep these digests, so the fields and their order are a stored format.
fn entry_digest(skill: &Skill, manifest: &Manifest, tier: Tier, package: Option<&str>, note: &str) -> Digest {
    let Manifest { name, description, version, author, license, compatibility, examples, needs, .. } = manifest;
    let mut hasher = Hasher::new("skilldesk entry 1");
    hasher.digest(&skill.content_digest).digest(&skill.body);
    hasher.texts(&[name.as_str(), tier.as_str(), package.unwrap_or_default(), note]);
    hasher.texts(&[description, version, author, license, compatibility]);
    hasher.texts(&manifest.tags).texts(&manifest.tools).texts(&manifest.depends).texts(&manifest.capabilities);
    hasher.flag(manifest.model_invocable).flag(manifest.user_invocable);
    for example in examples {
        hasher.texts(&["example", &example.input, &example.output]);
    }
    for need in needs {
        let kind = match need.kind {
            NeedKind::Program => "program",
            NeedKind::Variable => "variable",
            NeedKind::Os => "os",
            NeedKind::Unknown => "unknown",
        };
        hasher.texts(&[kind]).texts(&need.any_of);
    }
    hash_steps(&mut hasher, skill);
    hasher.finish()
}

pub(super) fn hash_steps(hasher: &mut Hasher, skill: &Skill) {
    for step in &skill.steps {
        let (kind, callee) = match &step.call {
            Call::Tool(tool) => ("tool", tool.as_str()),
            Call::Skill(skill) => ("skill", skill.as_str()),
        };
        hasher.texts(&[kind, callee, &step.arguments_template, step.output_key.as_deref().unwrap_or_default()]);
    }
}

/// What a confirmation gives as missing for a skill in which a synced folder differs from the catalog.
#[cfg(feature = "server")]
const NO_EXACT_COPY: &str = "an exact copy in the synced folder";

/// A skill that a desk may not or cannot use.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Hidden {
    /// The skill's name.
    pub name: SkillName,
    /// Why the skill is hidden, for a program.
    pub reason: HiddenReason,
    /// Why the skill is hidden, for a person or a model.
    pub detail: String,
    /// For [`HiddenReason::Needs`], what the host lacks, such as `program jq`.
    pub missing: Vec<String>,
}

/// Why a skill is hidden.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum HiddenReason {
    /// The skill is on a deny list.
    Denied,
    /// An allow list applies, and the skill is not on it.
    NotAllowed,
    /// The skill wants a capability, or calls a tool, that the desk's policy does not grant.
    Capability,
    /// A dependency is absent or hidden, or the dependencies form a cycle or too long a chain.
    Dependency,
    /// The desk's machine lacks a program, variable or operating system that the skill needs.
    Needs,
    /// This version, or every version of the name, is revoked.
    Revoked,
    /// This version was erased.
    Purged,
    /// A reason that only a newer server knows. The detail says what it is.
    Other,
}

impl Hidden {
    pub(crate) fn new(name: &SkillName, reason: HiddenReason, detail: String) -> Self {
        Self { name: name.clone(), reason, detail, missing: Vec::new() }
    }

    /// A skill that a synced folder has no exact copy of, as when other files have its name.
    #[cfg(feature = "server")]
    pub(crate) fn for_folder(name: SkillName) -> Self {
        Self::for_needs(name, vec![NO_EXACT_COPY.into()])
    }

    #[cfg(feature = "server")]
    pub(crate) fn is_for_folder(&self) -> bool {
        self.missing == [NO_EXACT_COPY]
    }

    pub(crate) fn for_needs(name: SkillName, missing: Vec<String>) -> Self {
        Self { name, reason: HiddenReason::Needs, detail: format!("missing {}", missing.join(", ")), missing }
    }
}

impl From<Hidden> for Error {
    fn from(hidden: Hidden) -> Self {
        Error::new(Reason::SkillHidden, format!("skill {} is hidden: {}", hidden.name, hidden.detail))
    }
}

/// The result of resolving one name that has a winner.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Resolved {
    Usable(Arc<Entry>),
    Hidden(Hidden),
}

impl Resolved {
    pub fn name(&self) -> &SkillName {
        match self {
            Self::Usable(entry) => entry.name(),
            Self::Hidden(hidden) => &hidden.name,
        }
    }

    /// Hides a usable skill whose needs the host does not meet. Without a host, nothing is checked.
    pub fn on(self, host: Option<&dyn Host>) -> Self {
        match (&self, host) {
            (Self::Usable(entry), Some(host)) => entry.hidden_on(host).map_or(self, Self::Hidden),
            _ => self,
        }
    }

    pub fn usable(self) -> Result<Arc<Entry>> {
        match self {
            Self::Usable(entry) => Ok(entry),
            Self::Hidden(hidden) => Err(hidden.into()),
        }
    }
}

/// A skill with its instructions.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LoadedSkill {
    /// The skill's entry in the desk's catalog.
    pub entry: Arc<Entry>,
    /// The instructions, without the header and without the overlays' note.
    pub body: String,
    /// The skill's files, sorted by path. The manifests are among them.
    pub files: Vec<FileInfo>,
    /// The pipeline's steps. Empty for any other skill.
    pub steps: Vec<Step>,
}

impl LoadedSkill {
    pub(crate) fn new(entry: Arc<Entry>, skill: &Skill, body: &[u8]) -> Self {
        Self {
            entry,
            body: String::from_utf8_lossy(body).into(),
            files: skill.files.clone(),
            steps: skill.steps.clone(),
        }
    }

    /// The paths of its supporting files, sorted.
    pub fn supporting_files(&self) -> impl Iterator<Item = &str> {
        self.files.iter().filter(|file| file.is_supporting()).map(|file| file.path.as_str())
    }
}
