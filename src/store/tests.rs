//! What any engine must do, and what the sled one must do with its files.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::*;
use crate::catalog::{FieldChange, OverlayChange, Scope, Source};
use crate::coordinator::tests::{Rig, create};
use crate::skill::Draft;
use crate::state::{Actor, Command, Context, Quota, State, Target};

#[path = "../../tests/it/database.rs"]
mod database;

fn row(key: &str, revision: u64, value: &str) -> Row {
    Row { key: key.into(), revision: Revision(revision), value: value.to_owned().into() }
}

fn batch(record: &str, rows: Vec<Row>) -> Batch {
    Batch { records: vec![record.to_owned().into()], rows, ..Batch::default() }
}

async fn conforms(store: &dyn Store) {
    let long = "x".repeat(300_000);
    assert_eq!(store.head().await.unwrap(), Position::default());
    let first = batch("one", vec![row("a1", 1, "old"), row("b1", 1, &long)]);
    assert_eq!(store.append(Position::default(), first).await.unwrap(), Appended::Done);
    let head = store.head().await.unwrap();
    assert_eq!(head, Position { revision: Revision(1), hash: Digest::of("one") });

    let late = batch("late", vec![row("a1", 1, "lost")]);
    assert_eq!(store.append(Position::default(), late).await.unwrap(), Appended::Conflict);
    let (staged, sent) = (Blob::new("staged"), Blob::new(""));
    store.put_blobs(vec![staged.clone()]).await.unwrap();
    let side = |key: &str, value: Option<&'static str>| SideWrite {
        table: Table::Acks,
        key: key.into(),
        value: value.map(Bytes::from),
    };
    let second = Batch {
        blobs: vec![sent.clone(), staged.clone()],
        side: vec![side("k1", Some("1")), side("k2", Some("2")), side("k3", Some("3"))],
        ..batch(&long, vec![row("a1", 2, "new"), row("a2", 2, "")])
    };
    store.append(head, second).await.unwrap();

    assert_eq!(store.records(Revision(1), 9).await.unwrap(), ["one", &long]);
    assert_eq!(store.records(Revision(3), 9).await.unwrap(), [""; 0]);
    assert_eq!(store.rows(b"a".into(), Revision(0)).await.unwrap(), []);
    assert_eq!(store.rows(Vec::new(), Revision(1)).await.unwrap(), [row("a1", 1, "old"), row("b1", 1, &long)]);
    assert_eq!(store.rows(b"a".into(), Revision(7)).await.unwrap(), [row("a1", 2, "new"), row("a2", 2, "")]);
    let blobs = store.blobs(vec![staged.digest, Digest::of("absent"), sent.digest]).await.unwrap();
    assert_eq!(blobs, [Some(staged.bytes), None, Some(sent.bytes)]);

    assert_eq!(
        store.rows_at(vec![(b"a1".into(), Revision(1)), (b"a2".into(), Revision(1))]).await.unwrap(),
        [Some("old".into()), None]
    );
    for (prefix, last, most, expected) in
        [("a", 2, 9, &[2, 1][..]), ("a", 2, 1, &[2]), ("a", 1, 9, &[1]), ("b", 2, 9, &[1]), ("c", 2, 9, &[])]
    {
        let found = store.revisions(vec![prefix.into()], Revision(1)..=Revision(last), most).await.unwrap();
        assert!(found.iter().map(|revision| &revision.0).eq(expected), "{prefix} {last} {most}");
    }
    let first = store.all_rows(None, 3).await.unwrap();
    let rest = store.all_rows(first.last().map(|last| (last.key.clone(), last.revision)), 3).await.unwrap();
    let mut all = [first, rest].concat();
    all.sort_by_key(|row| (row.key.clone(), row.revision));
    assert_eq!(all, [row("a1", 1, "old"), row("a1", 2, "new"), row("a2", 2, ""), row("b1", 1, &long)]);
    store.erase(vec![staged.digest, Digest::of(&long)]).await.unwrap();
    assert_eq!(
        (store.digests().await.unwrap(), store.records(Revision(2), 1).await.unwrap()),
        (vec![sent.digest], vec![long.into()])
    );

    store.write_side(vec![side("k1", None)], Vec::new()).await.unwrap();
    let everything = || vec![Vec::new()..b"z".into()];
    assert_eq!(store.side_rows(Table::Acks, everything(), 1).await.unwrap(), [[(b"k2".to_vec(), "2".into())]]);
    assert_eq!(store.side_rows(Table::Receipts, everything(), 9).await.unwrap(), [[]]);

    let writes = vec![side("k2", None), side("k2", Some("last")), side("k3", Some("gone")), side("k3", None)];
    store.write_side(writes, vec![Blob::new("beside"), Blob::new("beside")]).await.unwrap();
    let ranges = vec![b"k3".to_vec()..b"z".into(), Vec::new()..b"k3".into()];
    assert_eq!(store.side_rows(Table::Acks, ranges, 9).await.unwrap(), [vec![], vec![(b"k2".to_vec(), "last".into())]]);
    let purge = || Batch { erase: vec![Digest::of("")], side: vec![side("k2", None)], ..batch("three", Vec::new()) };
    assert_eq!(store.append(head, purge()).await.unwrap(), Appended::Conflict);
    assert_eq!(
        (store.digests().await.unwrap().len(), store.side_rows(Table::Acks, everything(), 9).await.unwrap()[0].len()),
        (2, 1)
    );

    let head = store.head().await.unwrap();
    let racing = futures_util::future::try_join_all((0..6).map(|_| store.append(head, purge()))).await.unwrap();
    assert_eq!(racing.iter().filter(|appended| **appended == Appended::Done).count(), 1);
    assert_eq!(
        (store.head().await.unwrap().revision, store.digests().await.unwrap()),
        (Revision(3), vec![Digest::of("beside")])
    );
}

fn files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let read =
        |path: PathBuf| if path.is_dir() { files(&path) } else { [(path.clone(), fs::read(path).unwrap())].into() };
    fs::read_dir(folder).unwrap().flat_map(|entry| read(entry.unwrap().path())).collect()
}

async fn refusal(path: &Path) -> String {
    SledStore::open(path).await.err().unwrap().to_string()
}

#[tokio::test]
async fn sled_conforms() {
    let dir = tempfile::tempdir().unwrap();
    conforms(&SledStore::open(dir.path()).await.unwrap()).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_conforms() {
    let database = database::Database::start();
    conforms(&PostgresStore::open(&database.url(), 4).await.unwrap()).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_stores_open_together_and_fence_an_old_importer_and_a_paused_writer() {
    let database = database::Database::start();
    let (url, hour) = (database.url(), Duration::from_secs(3600));
    let stores = futures_util::future::try_join_all((0..5).map(|_| PostgresStore::open(&url, 4))).await.unwrap();
    let lease = async |holder: usize, lease| stores[holder].lease(holder as u64, lease).await.unwrap();
    assert_eq!((lease(1, Lease::Ask(hour)).await, lease(2, Lease::Ask(hour)).await), (Some(1), None));
    assert_eq!((lease(1, Lease::GiveUp).await, lease(2, Lease::Ask(hour)).await), (Some(1), Some(2)));
    assert_eq!((lease(3, Lease::Seize(hour)).await, lease(2, Lease::GiveUp).await), (Some(3), None));
    let scan = |epoch| Batch { epoch: Some(epoch), ..batch("one", Vec::new()) };
    assert_eq!(stores[2].append(Position::default(), scan(2)).await.unwrap(), Appended::Superseded);
    stores[4].reserve().await.unwrap();
    assert_eq!(stores[3].append(Position::default(), scan(3)).await.unwrap(), Appended::Done);
    assert!(stores[4].append(Position::default(), batch("late", Vec::new())).await.is_err());
    stores[0].newest().wait_for(|revision| *revision == 1).await.unwrap();
}

#[tokio::test]
async fn durable_staged_blobs_do_not_wait_for_their_change() {
    let (dir, image, blob) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap(), Blob::new("staged"));
    let store = SledStore::open(dir.path()).await.unwrap();
    store.put_blobs(vec![blob.clone()]).await.unwrap();
    fs::create_dir(image.path().join("sled")).unwrap();
    for (path, bytes) in files(dir.path()) {
        fs::write(image.path().join(path.strip_prefix(dir.path()).unwrap()), bytes).unwrap();
    }
    assert_eq!(
        SledStore::open(image.path()).await.unwrap().blobs(vec![blob.digest]).await.unwrap(),
        [Some(blob.bytes)]
    );
}

#[tokio::test]
async fn a_store_from_a_newer_version_is_refused_untouched() {
    let dir = tempfile::tempdir().unwrap();
    fs::create_dir(dir.path().join("sled")).unwrap();
    fs::write(dir.path().join("sled/db"), "of some later kind").unwrap();
    fs::write(dir.path().join("FORMAT"), "skilldesk store format 3\n").unwrap();
    let before = files(dir.path());
    assert!(refusal(dir.path()).await.contains("has format 3, from a newer skilldesk"));
    assert_eq!(files(dir.path()), before);
}

#[tokio::test]
async fn a_torn_end_of_the_pack_is_dropped_and_other_damage_is_named() {
    let dir = tempfile::tempdir().unwrap();
    let (blob, pack) = (Blob::new("precious"), dir.path().join("pack"));
    let store = SledStore::open(dir.path()).await.unwrap();
    assert!(refusal(dir.path()).await.contains("in use by another process"));
    store.append(Position::default(), Batch { blobs: vec![blob.clone()], ..batch("one", vec![]) }).await.unwrap();
    drop(store);
    let mut whole = fs::read(&pack).unwrap();
    while whole.pop_if(|byte| *byte == 0).is_some() {}
    let read_with = async |bytes: &[u8]| {
        fs::write(&pack, bytes).unwrap();
        SledStore::open(dir.path()).await?.blobs(vec![blob.digest]).await
    };
    assert_eq!(read_with(&[&whole[..], b"torn"].concat()).await.unwrap(), [Some(blob.bytes.clone())]);
    assert_eq!(fs::read(&pack).unwrap(), whole);
    let cut = &whole[..whole.len() - 1];
    assert!(read_with(cut).await.unwrap_err().message().contains("pack is shorter"));
    assert!(read_with(&[cut, b"?"].concat()).await.unwrap_err().message().contains("another digest"));
    fs::remove_dir_all(dir.path().join("sled")).unwrap();
    assert!(refusal(dir.path()).await.contains("lost some of its files"));
}

#[tokio::test]
async fn free_text_is_in_the_pack_alone_and_sled_makes_no_file_that_it_would_not_sync() {
    let dir = tempfile::tempdir().unwrap();
    let rig = Rig::open(dir.path()).await;
    let big =
        (0..400).map(|index| (Source::Installed, Draft::new(format!("s{index}"), "secret-description", "secret-body")));
    rig.install(big).await;
    rig.write(create("fx", "roll", &"secret-steps ".repeat(50_000))).await.unwrap();
    let change = OverlayChange { note: FieldChange::Set("secret-note".into()), ..OverlayChange::default() };
    rig.write(Command::Overlay { scope: Scope::Firm, name: "s1".parse().unwrap(), change }).await.unwrap();
    let files = files(dir.path());
    for secret in ["secret-description", "secret-body", "secret-steps", "secret-note", "because"] {
        let holders: Vec<_> = files
            .iter()
            .filter(|(_, bytes)| String::from_utf8_lossy(bytes).contains(secret))
            .map(|(path, _)| path)
            .collect();
        assert_eq!(holders, [&dir.path().join("pack")], "{secret}");
    }
    assert_eq!(files.keys().filter(|path| path.starts_with(dir.path().join("sled/blobs"))).count(), 0);
}

#[tokio::test]
async fn accountable_each_record_has_its_time_actor_and_reason_and_the_hash_before() {
    let dir = tempfile::tempdir().unwrap();
    let (rig, mut rng) = (Rig::open(dir.path()).await, fastrand::Rng::with_seed(1));
    for _ in 0..30 {
        rig.random_write(&mut rng).await;
    }
    let (mut before, mut time) = (Position::default(), 1);
    for bytes in rig.journal.store.records(Revision(1), 99).await.unwrap() {
        let record: pb::Record = decode(&bytes).unwrap();
        assert_eq!((record.revision, &record.previous[..]), (before.revision.0 + 1, &before.hash.0[..]));
        assert!(record.time_micros >= time && record.actor == "anonymous" && !record.rows.is_empty());
        assert_eq!(rig.journal.blob(digest_from(&record.reason).unwrap()).await.unwrap(), "because");
        (before, time) =
            (Position { revision: Revision(record.revision), hash: Digest::of(&bytes) }, record.time_micros);
    }
    assert_eq!(before, rig.coordinator.state().head);
}

/// A kill just after a purge's record is durable leaves the bytes, and the next start erases them.
#[tokio::test]
async fn durable_a_purge_that_was_cut_short_is_finished_at_the_next_start() {
    let dir = tempfile::tempdir().unwrap();
    let rig = Rig::open(dir.path()).await;
    rig.write(create("fx", "leak", "swordfish")).await.unwrap();
    rig.write(create("fx", "other", "Kept.")).await.unwrap();
    let target = Target { desk: Some("fx".parse().unwrap()), name: "leak".parse().unwrap() };
    let (mut census, mut pending) =
        (Census::new(target.clone(), Default::default()), Pending::on(State::clone(&rig.coordinator.state())));
    let journal = std::sync::Arc::clone(&rig.journal);
    rig.close().await;
    journal.stage(vec![crate::skill::Blob::new("a stray swordfish")]).await.unwrap();
    census.read_to(&journal, Revision(2)).await.unwrap();
    let (purge, quota) =
        (Some(census.purge(&journal, "r").await.unwrap().unwrap().0.into()), Quota { skills: 9, bytes: 9999 });
    let context = Context {
        actor: &Actor::Anonymous,
        reason: "r",
        force: false,
        time: pending.time,
        quota,
        blobs: &Default::default(),
        purge,
    };
    let decision = Command::Purge(target).decide(&pending.state, &context).unwrap();
    pending.push(&Provenance { actor: "anonymous", action: "purge", reason: "r" }, decision).unwrap();
    assert_eq!(journal.commit(&mut pending).await.unwrap(), Appended::Done);
    drop(journal);
    let has = |text: &str| String::from_utf8_lossy(&fs::read(dir.path().join("pack")).unwrap()).contains(text);
    assert!(has("swordfish"));
    let rig = Rig::open(dir.path()).await;
    assert_eq!((has("swordfish"), has("Kept."), rig.verify().await), (false, true, vec![]));
}

#[tokio::test]
async fn accountable_a_record_that_is_dropped_from_the_index_is_named() {
    let dir = tempfile::tempdir().unwrap();
    let rig = Rig::open(dir.path()).await;
    for name in ["a", "b", "c"] {
        rig.write(create("fx", name, "Steps.")).await.unwrap();
    }
    rig.close().await;
    SledStore::open(dir.path()).await.unwrap().lose(Revision(2)).unwrap();
    let rig = Rig::open(dir.path()).await;
    assert!(rig.verify().await[0].starts_with("revision 2 is missing"));
    rig.close().await;
    SledStore::open(dir.path()).await.unwrap().lose(Revision(3)).unwrap();
    assert!(refusal(dir.path()).await.contains("revision 3 is missing"));
}
