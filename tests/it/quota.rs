//! A desk's daily quota of bytes, and the room that comes back when what it stored is dropped.

use serde_json::json;
use skilldesk::{Reason, Trace};

use crate::support::*;

fn put(firm: &Firm, desk: &str, token: &str, fill: u8) -> std::process::Output {
    firm.feed(
        &format!("agent put-file roll big --file - --desk {desk} --reason r --token {token}"),
        vec![fill; 900 << 10],
    )
}

#[tokio::test]
async fn a_desk_is_refused_past_its_daily_quota_after_a_restart_too_and_no_other_is() {
    let flags = ["--admin-token-file", "token", "--max-daily-mib", "2"];
    let mut firm = Firm::guarded(&[], &flags[2..]);
    let [fx, rates] = ["fx", "rates"].map(|desk| {
        firm.ok(&format!("agent create roll --desk {desk} --description D --body-file - --reason r"));
        firm.issue(&format!("desk --desk {desk}"))
    });
    assert!(put(&firm, "fx", &fx, 1).status.success() && put(&firm, "fx", &fx, 2).status.success());
    for _ in 0..2 {
        assert_failure(&put(&firm, "fx", &fx, 3), 1, "past its quota of 2 MiB stored a day");
        let traces = (0..30).map(|_| Trace::new(1.0).call("quote", &json!({"word": "x".repeat(10_000)})));
        let refused = firm.client_with(&fx).desk("fx").unwrap().add_traces(traces).await;
        assert_eq!(refused.unwrap_err().reason(), Reason::QuotaExceeded);
        // What was refused is not counted.
        firm.ok(&format!("agent put-file roll small --file - --desk fx --reason r --token {fx}"));
        firm.server.as_ref().unwrap().signal("TERM");
        firm.server.as_mut().unwrap().exit_code();
        firm.serve(&flags);
    }
    assert!(put(&firm, "rates", &rates, 4).status.success() && put(&firm, "fx", &firm.token, 5).status.success());
}

#[tokio::test]
async fn the_log_gets_shorter_once_most_of_it_has_expired_and_keeps_the_rest() {
    let mut firm = Firm::serving(&["hedge"]);
    let traces = (0..100).map(|_| Trace::new(1.0).call("quote", &json!({"word": "x".repeat(5000)})));
    firm.client().desk("fx").unwrap().add_traces(traces).await.unwrap();
    firm.ok("revoke hedge");
    let (verified, before) = (firm.json("audit --verify"), firm.filled("data/log"));
    firm.serve(&["--retention", "1ms"]);
    eventually("a compaction", || (firm.filled("data/log") < before / 20).then_some(()));
    for _ in 0..2 {
        assert_eq!((firm.json("audit --verify"), firm.names("fx")), (verified.clone(), vec![]));
        firm.serve(&[]);
    }
}
