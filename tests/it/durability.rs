//! Kills and failing disks.

use std::time::Duration;

use futures_util::future::join_all;
use skilldesk::{Client, Reason, Skills, WriteOptions};

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn durable_every_acknowledged_write_survives_a_kill_and_a_retry_applies_once() {
    let mut firm = Firm::serving(&[]);
    let mut counts = [0; 8];
    for index in 0..counts.len() {
        firm.client().desk(format!("d{index}")).unwrap().create("tally", "D", "!", "r").await.unwrap();
    }
    for round in 1..=4 {
        let client = Client::builder(firm.url()).timeout(Duration::from_millis(500)).build().unwrap();
        let add = async |client: &Client, index: usize, count: usize| {
            let options = WriteOptions::from("r").request_id(count.to_string());
            client.desk(format!("d{index}")).unwrap().patch("tally", "!", "x!", options).await
        };
        let client = &client;
        let writers = join_all(counts.iter_mut().enumerate().map(|(index, count)| async move {
            while add(client, index, *count).await.is_ok() {
                *count += 1;
            }
        }));
        let (watcher, server) = (firm.client().desk("probe").unwrap(), firm.server.take());
        let kill = async {
            until("some writes", async || {
                watcher.catalog().await.ok().filter(|catalog| catalog.revision.0 > 60 * round)
            })
            .await;
            drop(server);
        };
        tokio::join!(writers, kill);

        firm.serve(&[]);
        let client = firm.client();
        for (index, count) in counts.iter_mut().enumerate() {
            let marks = async || client.desk(format!("d{index}")).unwrap().load("tally").await.unwrap().body.len() - 1;
            // The write that was in flight is whole or absent.
            assert!((*count..=*count + 1).contains(&marks().await));
            add(&client, index, *count).await.unwrap();
            *count += 1;
            assert_eq!(marks().await, *count);
        }
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_store_that_cannot_be_written_refuses_writes_serves_reads_and_recovers() {
    let mut firm = Firm::new();
    put_skill(firm.installed(), "hedge", "D");
    firm.serve_through(&["sh", "-c", "trap '' XFSZ; exec \"$@\"", "sh"], &[]);
    let desk = firm.client().desk("fx").unwrap();
    desk.create("roll", "D", "Steps.", "r").await.unwrap();
    // The first limit stops a write's first byte, and the second stops it part of the way.
    for (index, room) in [0, 100].into_iter().enumerate() {
        firm.limit_files(Some(firm.filled("data/log") + room));
        let name = format!("new{index}");
        let create = async || desk.create(&name, "D", "Steps.", WriteOptions::from("r").request_id(&name)).await;
        assert_eq!(create().await.unwrap_err().reason(), Reason::StoreUnavailable);
        assert_eq!(desk.load("hedge").await.unwrap().body, "Do it.");
        assert_eq!(desk.load(&name).await.unwrap_err().reason(), Reason::SkillNotFound);
        until("status to say so", async || {
            (create().await.is_err() && !firm.client().admin().status().await.unwrap().writable).then_some(())
        })
        .await;
        firm.limit_files(None);
        until("the store to recover", async || create().await.ok()).await;
    }
    firm.serve(&[]);
    assert_eq!(firm.names("fx"), ["hedge", "new0", "new1", "roll"]);
}

#[test]
fn a_store_inside_a_skills_folder_is_no_part_of_the_skill() {
    let mut firm = Firm::new();
    put_skill(firm.installed(), "hedge", "D");
    firm.serve(&["--data", "workspace/shared/skills/installed/hedge/data"]);
    assert_eq!(firm.json("show hedge --desk fx")["files"], serde_json::json!([]));
}
