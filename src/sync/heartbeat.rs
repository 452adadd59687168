//! Lets a run see that another is at work, and leave. It only saves work: correctness rests on the swap.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::diagnostic::Result;
use crate::storage::Storage;

/// Cloud Storage takes one write a second to an object.
const BEAT: Duration = Duration::from_millis(1100);
const SILENCE: Duration = Duration::from_secs(3);

pub fn name(table: &str, task: usize) -> String {
    format!("heartbeats/{table}/{task}")
}

/// Whether the heartbeat under `name` advances. One that a killed run left behind stands still.
pub fn is_beating(storage: &Storage, name: &str) -> Result<bool> {
    let Some(first) = storage.get(name)? else { return Ok(false) };
    let start = Instant::now();
    while start.elapsed() < SILENCE {
        thread::sleep(BEAT / 4);
        match storage.get(name)? {
            Some(now) if now == first => {}
            now => return Ok(now.is_some()),
        }
    }
    Ok(false)
}

/// Beats until it is dropped.
pub struct Heartbeat {
    stop: Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl Heartbeat {
    pub fn start(storage: Storage, name: String, run_id: String) -> Self {
        let (stop, stopped) = mpsc::channel();
        let thread = thread::spawn(move || {
            for beat in 0u64.. {
                // A missed beat costs another run's work at most.
                let _ = storage.put(&name, format!("{run_id} {beat}\n").into_bytes());
                if stopped.recv_timeout(BEAT) != Err(RecvTimeoutError::Timeout) {
                    break;
                }
            }
            storage.discard(&name);
        });
        Self { stop, thread: Some(thread) }
    }
}

impl Drop for Heartbeat {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        self.thread.take().map(JoinHandle::join);
    }
}
