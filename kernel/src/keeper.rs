//! Loads the program, gives up its privileges, and follows one proxy's orders.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;

use anyhow::Result;
use ipnet::IpNet;
use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities};
use tracing::{info, warn};

use crate::program::Program;
use crate::{MAX_LINE_BYTES, ORDERS_LAST, Orders, State};

/// What no order can change.
#[derive(Clone, Debug)]
pub struct Scope {
    pub interface: String,
    pub ports: Vec<u16>,
    /// Such as the node, from which the kubelet calls.
    pub spared: Vec<IpNet>,
}

pub struct Keeper {
    program: Result<Program, String>,
    spared: Vec<IpNet>,
}

/// From Linux 5.19, a map that is open can be changed with no capability. Before, that takes `BPF`.
fn give_up_privileges(program: &mut Result<Program, String>) -> Result<()> {
    let only = |effective, permitted| {
        set_capabilities(
            None,
            CapabilitySets { effective, permitted, inheritable: CapabilitySet::empty() },
        )
    };
    let (none, bpf) = (CapabilitySet::empty(), capabilities(None)?.permitted & CapabilitySet::BPF);
    only(none, bpf)?;
    let needs_bpf =
        program.as_mut().is_ok_and(|program| program.follow(&Orders::default(), &[]).is_err());
    Ok(if needs_bpf { only(bpf, bpf) } else { only(none, none) }?)
}

/// For the proxy's thread, where one process is both: it gives up all but `NET_BIND_SERVICE`.
pub fn keep_only_ports() -> Result<()> {
    let kept = capabilities(None)?.permitted & CapabilitySet::NET_BIND_SERVICE;
    Ok(set_capabilities(
        None,
        CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() },
    )?)
}

impl Keeper {
    /// It never fails: one that cannot load says so in each answer. Capabilities belong to a
    /// thread, and the calling one loses its own.
    pub fn start(scope: Result<Scope>) -> Self {
        let spared = scope.as_ref().map(|scope| scope.spared.clone()).unwrap_or_default();
        let program = scope.and_then(|scope| Program::attach(&scope.interface, &scope.ports));
        let mut program = program.map_err(|error| format!("{error:#}").lines().take(1).collect());
        match &program {
            Ok(_) => info!("the XDP program is attached"),
            Err(why) => warn!("the XDP program cannot be loaded: {why}"),
        }
        give_up_privileges(&mut program)
            .unwrap_or_else(|error| warn!(%error, "cannot give up privileges"));
        Self { program, spared }
    }

    /// Until the proxy goes, or is silent. Nothing is dropped afterwards.
    /// True if it may only have been silent.
    pub fn serve(&mut self, proxy: UnixStream) -> bool {
        let ended = self
            .converse(proxy)
            .inspect_err(|error| warn!(%error, "nothing is dropped until the proxy is back"));
        if let Ok(program) = &mut self.program
            && let Err(error) = program.follow(&Orders::default(), &self.spared)
        {
            self.program =
                Err(format!("it was detached, since its maps could not be cleared: {error}"));
        }
        ended.is_err()
    }

    fn converse(&mut self, mut proxy: UnixStream) -> Result<()> {
        proxy.set_read_timeout(Some(ORDERS_LAST))?;
        proxy.set_write_timeout(Some(ORDERS_LAST))?;
        let mut lines = BufReader::new(proxy.try_clone()?);
        let mut state = State { trouble: self.program.as_ref().err().cloned(), ..State::default() };
        loop {
            let mut line = Vec::new();
            if lines.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? == 0 {
                return Ok(());
            }
            let orders: Option<Orders> = serde_json::from_slice(&line)?;
            if let Ok(program) = &mut self.program {
                if let Some(orders) = orders {
                    state.has_orders = true;
                    state.trouble = program
                        .follow(&orders, &self.spared)
                        .err()
                        .map(|error| format!("{error:#}"));
                }
                [state.listed, state.too_many_connections] = program.drops()?;
            }
            proxy.write_all(format!("{}\n", serde_json::to_string(&state)?).as_bytes())?;
        }
    }
}
