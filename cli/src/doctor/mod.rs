//! `weir doctor`: what would go wrong on this cluster, and the fix for each thing. It only reads, and makes dry runs.

mod admission;
pub(crate) mod install;
mod installed;
mod platform;
mod traffic;
mod workloads;

use std::io::Write;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::{Value, json};
use weir_operator::inject::items;
use weir_operator::survey::{Platform, Survey};

use self::installed::Installed;
use crate::Globals;
use crate::cluster::brief;
use crate::output::{Format, bold, plain, print_json};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Ok,
    /// Something is not protected, or could not be checked.
    Warning,
    /// Pods would not start or be reached, or Weir does not work.
    Fault,
}

#[derive(Debug, Serialize)]
struct Finding {
    level: Level,
    subject: String,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    fix: Option<String>,
}

#[derive(Default)]
struct Findings(Vec<Finding>);

impl Findings {
    fn ok(&mut self, subject: &str, message: impl Into<String>) {
        self.0.push(Finding {
            level: Level::Ok,
            subject: subject.into(),
            message: message.into(),
            fix: None,
        });
    }

    fn add(
        &mut self,
        level: Level,
        subject: &str,
        message: impl Into<String>,
        fix: impl Into<String>,
    ) {
        self.0.push(Finding {
            level,
            subject: subject.into(),
            message: message.into(),
            fix: Some(fix.into()),
        });
    }

    /// A check that the user's rights do not allow leaves the others to be made.
    fn readable<T>(&mut self, subject: &str, read: kube::Result<T>) -> Option<T> {
        let fix = "run this as a user who may";
        read.map_err(|error| {
            self.add(Level::Warning, subject, format!("not checked: {}", brief(error)), fix)
        })
        .ok()
    }

    fn print(&self) -> Result<()> {
        let mut out = std::io::stdout().lock();
        for Finding { level, subject, message, fix } in &self.0 {
            let level = format!("{level:?}").to_lowercase();
            writeln!(out, "{level:8}{}: {}", bold(&plain(subject)), plain(message))?;
            if let Some(fix) = fix {
                writeln!(out, "{:8}fix: {}", "", plain(fix))?;
            }
        }
        Ok(())
    }
}

fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

pub(crate) async fn run(globals: &Globals) -> Result<()> {
    let cluster = globals.place.connect().await?;
    let platform =
        Platform::read(&cluster.client).await.map_err(brief).context("reading the cluster")?;

    let mut findings = Findings::default();
    let mut installed = Installed::find(&cluster, &mut findings).await?;
    platform::examine(&cluster, &platform, &installed, &mut findings).await;
    if installed.defaults.architectures.is_empty() {
        // This program's own says nothing of the operator's.
        installed.defaults.architectures.extend(platform.architectures.first().cloned());
    }
    let survey = Survey::read(&cluster.client, &platform, &cluster.namespace).await;
    ensure!(
        !matches!(&survey, Err(kube::Error::Api(status)) if status.code == 404),
        "there is no namespace {}",
        cluster.namespace
    );
    if let Some(survey) = findings.readable("workloads", survey) {
        workloads::examine(&cluster, survey, &installed, &mut findings).await;
    }
    let faults = findings.0.iter().filter(|it| it.level == Level::Fault).count();
    match globals.output {
        Format::Json => print_json(
            &json!({"namespace": cluster.namespace, "faults": faults, "findings": findings.0}),
        )?,
        Format::Table => findings.print()?,
    }
    ensure!(
        faults == 0,
        "{faults} of the findings {}",
        if faults == 1 { "is a fault" } else { "are faults" }
    );
    Ok(())
}
