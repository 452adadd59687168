//! Holds a running job at one of its requests, to kill it or to race it there.

use std::process::{Child, Command};
use std::sync::{Mutex, mpsc};
use std::time::Duration;

use serde_json::Value;

use super::bigquery::get;
use super::pipeline::{Pipeline, finish};
use super::{Outcome, run};

/// Starts a command, and holds it at the `nth` request of a step until the returned sender is dropped.
pub fn stalled(
    pipeline: &Pipeline,
    arguments: &[&str],
    (step, nth, applied): (&'static str, usize, bool),
) -> Option<(Child, mpsc::Sender<()>)> {
    let (arrived, arrival) = mpsc::channel();
    let (release, released) = mpsc::channel::<()>();
    let (seen, released) = (Mutex::new(0), Mutex::new(released));
    pipeline.proxy.hook(move |call| {
        let is_it = (call.step == step && call.applied == applied).then(|| {
            let mut seen = seen.lock().unwrap();
            *seen += 1;
            *seen == nth
        });
        if is_it == Some(true) {
            // On a busy machine the emulator answers while its job still runs, which would then race the next run.
            let mut job: Value = serde_json::from_str(&call.reply).unwrap_or_default();
            while job["status"]["state"].as_str().is_some_and(|state| state != "DONE") {
                std::thread::sleep(Duration::from_millis(100));
                job = get(&format!("jobs/{}", job["jobReference"]["jobId"].as_str().unwrap()));
            }
            arrived.send(()).unwrap();
            // A message says that the job is dead, and that its request never left.
            return released.lock().unwrap().recv().ok().map(|()| 500);
        }
        None
    });
    let mut child = pipeline.start(arguments, &[]);
    while arrival.recv_timeout(Duration::from_millis(50)).is_err() {
        if child.try_wait().unwrap().is_some() {
            finish(child).ok();
            return None;
        }
    }
    Some((child, release))
}

pub fn signal(name: &str, child: &Child) {
    run(Command::new("kill").args(["-s", name, &child.id().to_string()])).ok();
}

/// None if the run ended without reaching the step.
pub fn killed(pipeline: &Pipeline, arguments: &[&str], name: &str, at: (&'static str, usize, bool)) -> Option<Outcome> {
    let (child, release) = stalled(pipeline, arguments, at)?;
    signal(name, &child);
    let outcome = finish(child);
    release.send(()).unwrap();
    pipeline.proxy.heal();
    Some(outcome)
}

/// Spares the next run its wait for a heartbeat that stands still.
pub fn forget_heartbeat(pipeline: &Pipeline) {
    let _ = std::fs::remove_dir_all(pipeline.project.beside("staging/heartbeats"));
}
