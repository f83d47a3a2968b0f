//! iceoryx2's request-response pattern, as an external transport of `tensorduct bench`.
//!
//! iceoryx2-peer CASE BYTES, with a socket to the benchmark as descriptor 3

mod cores;
mod work;

use iceoryx2::prelude::*;
use iceoryx2::service::port_factory::request_response::PortFactory;
use std::io::{Read, Write};
use std::os::fd::FromRawFd;
use std::os::unix::{net::UnixStream, process::parent_id};
use std::process::{self, Command, Stdio};
use std::time::{Duration, Instant};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;
type Service = PortFactory<ipc::Service, [u8], (), [u8], ()>;

/// The stamp of an untimed call, after which the server sleeps until the next turn.
const TURN_OVER: u64 = 0;

fn main() -> Result<()> {
    set_log_level(LogLevel::Error);
    let args: Vec<String> = std::env::args().collect();
    let [_, role, size] = &args[..] else {
        return Err("usage: iceoryx2-peer CASE BYTES".into());
    };
    let caller = if role == "serve" { parent_id() } else { process::id() };
    let node = NodeBuilder::new().signal_handling_mode(SignalHandlingMode::Disabled).create::<ipc::Service>()?;
    let alignment = Alignment::new(64).expect("a power of two");
    let service = node
        .service_builder(&format!("compare-{caller}").as_str().try_into()?)
        .request_response::<[u8], [u8]>()
        .request_payload_alignment(alignment)
        .response_payload_alignment(alignment)
        .max_clients(1)
        .max_servers(1)
        .max_active_requests_per_client(1)
        .max_response_buffer_size(1)
        .open_or_create()?;
    match role.as_str() {
        "serve" => serve(&service, size.parse()?, caller),
        case => drive(&service, size.parse()?, case == "touched"),
    }
}

/// Polls without a pause, and now and then asks whether the other process lives.
fn spin<T>(mut poll: impl FnMut() -> Result<Option<T>>, mut alive: impl FnMut() -> bool) -> Result<T> {
    loop {
        for _ in 0..1 << 16 {
            if let Some(value) = poll()? {
                return Ok(value);
            }
        }
        if !alive() {
            return Err("the other process has died".into());
        }
    }
}

/// A byte on standard input begins a turn, and one on standard output confirms it.
fn serve(service: &Service, size: usize, caller: u32) -> Result<()> {
    let server = service.server_builder().initial_max_slice_len(size).create()?;
    cores::hold_to(1);
    while std::io::stdin().read(&mut [0])? == 1 {
        println!();
        loop {
            let request = spin(|| Ok(server.receive()?), || parent_id() == caller)?;
            let stamp = work::stamp_of(request.payload());
            work::check(request.payload(), stamp);
            // SAFETY: the bytes of mapped shared memory are initialised.
            let mut response = unsafe { request.loan_slice_uninit(size)?.assume_init() };
            work::write(response.payload_mut(), stamp + 1);
            response.send()?;
            if stamp == TURN_OVER {
                break;
            }
        }
    }
    Ok(())
}

fn drive(service: &Service, size: usize, touched: bool) -> Result<()> {
    // SAFETY: the benchmark passes this descriptor, and nothing else here owns it.
    let mut bench = unsafe { UnixStream::from_raw_fd(3) };
    let client = service.client_builder().initial_max_slice_len(size).create()?;
    let mut server = Command::new(std::env::current_exe()?)
        .args(["serve", &size.to_string()])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    cores::hold_to(0);
    let (mut wake, mut awake) = server.stdin.take().zip(server.stdout.take()).expect("both are piped");
    bench.write_all(&u64::from(server.id()).to_ne_bytes())?;
    let mut call = |stamp: u64| -> Result<()> {
        // SAFETY: as in serve.
        let mut request = unsafe { client.loan_slice_uninit(size)?.assume_init() };
        work::write(request.payload_mut(), stamp);
        let pending = request.send()?;
        let response = spin(|| Ok(pending.receive()?), || matches!(server.try_wait(), Ok(None)))?;
        work::check(response.payload(), stamp + 1);
        Ok(())
    };
    let (mut length, mut calls, mut latencies) = ([0; 8], 0, Vec::new());
    while bench.read_exact(&mut length).is_ok() {
        wake.write_all(&[0])?;
        awake.read_exact(&mut [0])?;
        latencies.clear();
        let mut start = Instant::now();
        let end = start + Duration::from_nanos(i64::from_ne_bytes(length).max(0) as u64);
        while latencies.is_empty() || start < end {
            calls += 1;
            call(work::stamp(calls, touched))?;
            let now = Instant::now();
            latencies.push(((now - start).as_nanos() as u64).to_ne_bytes());
            start = now;
        }
        call(TURN_OVER)?;
        bench.write_all(&(latencies.len() as u64).to_ne_bytes())?;
        bench.write_all(latencies.as_flattened())?;
    }
    drop(wake);
    server.wait()?;
    Ok(())
}
