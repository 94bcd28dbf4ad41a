//! A coordinator's handle, and one desk's calls.

use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use pyo3::prelude::*;
use skilldesk::{Cursor, Error, HostFacts, MineOptions, Mined, Moment, Result, SubscribeOptions, Trace, WriteOptions};

use crate::admin::Admin;
use crate::arguments::Arg;
use crate::call::{Call, blocking};
use crate::process::{Owned, Process};
use crate::raised;
use crate::skills::Skills;
use crate::subscription::Subscription;
use crate::values::Returned;

#[pyclass(frozen, module = "skilldesk._native")]
pub struct Client(Owned<skilldesk::Client>);

#[pymethods]
impl Client {
    #[new]
    fn new(
        server: String,
        token: String,
        ca: Option<PathBuf>,
        identity: Option<(PathBuf, PathBuf)>,
        timeout: Arg<Option<Duration>>,
        host: Arg<Option<HostFacts>>,
    ) -> PyResult<Self> {
        let mut builder = skilldesk::Client::builder(server).token(token);
        builder = ca.into_iter().fold(builder, |builder, ca| builder.ca(ca));
        builder =
            identity.into_iter().fold(builder, |builder, (certificate, key)| builder.certificate(certificate, key));
        builder = timeout.0.into_iter().fold(builder, |builder, timeout| builder.timeout(timeout));
        builder = host.0.into_iter().fold(builder, |builder, host| builder.host(host));
        Ok(Self(Owned::new(builder.build().map_err(raised)?)))
    }

    fn desk(&self, name: &str) -> PyResult<Desk> {
        Ok(Desk(Owned::new(self.0.get()?.desk(name).map_err(raised)?)))
    }

    fn admin(&self) -> PyResult<Admin> {
        Ok(Admin(Owned::new(self.0.get()?.admin())))
    }
}

#[pyclass(frozen, module = "skilldesk._native")]
pub struct Desk(pub Owned<skilldesk::Desk>);

calls! {
    impl Desk as desk {
        fn name(&self) -> Option<&str> {
            self.0.data().map(|desk| desk.name().as_str())
        }

        fn skills(&self) -> PyResult<Skills> {
            Ok(Skills::of(self.0.get()?.clone()))
        }

        fn at_cursor(&self, cursor: Arg<Cursor>) -> PyResult<Self> {
            Ok(Self(Owned::new(self.0.get()?.at_cursor(cursor.0))))
        }

        fn as_of(&self, moment: Arg<Moment>) -> PyResult<Self> {
            Ok(Self(Owned::new(self.0.get()?.as_of(moment.0))))
        }

        fn subscribe(&self, options: Arg<SubscribeOptions>) -> PyResult<Call> {
            let (desk, process) = (self.0.get()?.clone(), Process::current()?);
            Ok(Call::new(async move { Ok(Subscription::new(desk.subscribe_with(options.0).await?, process)) }))
        }
    }

    own_skills() => desk.own_skills().await;
    load_own(name: String) => desk.load_own(&name).await;
    read_own_file(name: String, path: String) => desk.read_own_file(&name, &path).await;
    create(name: String, description: String, body: String, write: WriteOptions) =>
        desk.create(&name, &description, &body, write).await;
    create_pipeline(name: String, toml: String, write: WriteOptions) => desk.create_pipeline(&name, &toml, write).await;
    patch(name: String, old: String, new: String, write: WriteOptions) => desk.patch(&name, &old, &new, write).await;
    put_file(name: String, path: String, content: Bytes, executable: bool, write: WriteOptions) =>
        desk.put_file(&name, &path, content, executable, write).await;
    delete_file(name: String, path: String, write: WriteOptions) => desk.delete_file(&name, &path, write).await;
    archive(name: String, write: WriteOptions) => desk.archive(&name, write).await;
    restore(name: String, write: WriteOptions) => desk.restore(&name, write).await;

    add_traces(lines: Vec<String>) => desk.add_traces(blocking(move || read_traces(lines)).await?).await;
    traces(limit: u32) => desk.traces(limit).await;
    clear_traces() => desk.clear_traces().await;
    mine(options: MineOptions) => desk.mine(&options).await;
    propose(mined: Returned<Mined>, write: WriteOptions) => desk.propose(&mined.0, write).await;
}

fn read_traces(lines: Vec<String>) -> Result<Vec<Trace>> {
    let read = |(number, line): (u64, String)| {
        line.parse().map_err(|error: Error| Error::new(error.reason(), format!("trace {number}: {error}")))
    };
    (1..).zip(lines).map(read).collect()
}
