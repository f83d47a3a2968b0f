//! The benchmark's turns, for either pattern.

use crate::{Result, cores, work};
use std::io::{Read, Write};
use std::os::fd::FromRawFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

/// The stamp of an untimed call, after which the server sleeps until the next turn.
const TURN_OVER: u64 = 0;

/// Polls without a pause, and now and then asks whether the other process lives.
pub fn spin<T>(mut poll: impl FnMut() -> Result<Option<T>>, mut alive: impl FnMut() -> bool) -> Result<T> {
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

/// A byte on standard input begins a turn, and one on standard output confirms it. `answer` returns the stamp that it read.
pub fn serve(mut answer: impl FnMut() -> Result<u64>) -> Result<()> {
    cores::hold_to(1);
    while std::io::stdin().read(&mut [0])? == 1 {
        println!();
        while answer()? != TURN_OVER {}
    }
    Ok(())
}

/// Starts this program again as the server, and times `call` for as long as the benchmark asks.
pub fn drive(
    role: &str,
    size: usize,
    touched: bool,
    mut call: impl FnMut(u64, &mut Child) -> Result<()>,
) -> Result<()> {
    // SAFETY: the benchmark passes this descriptor, and nothing else here owns it.
    let mut bench = unsafe { UnixStream::from_raw_fd(3) };
    let mut server = Command::new(std::env::current_exe()?)
        .args([role, &size.to_string()])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    cores::hold_to(0);
    let (mut wake, mut awake) = server.stdin.take().zip(server.stdout.take()).expect("both are piped");
    bench.write_all(&u64::from(server.id()).to_ne_bytes())?;
    let (mut length, mut calls, mut latencies) = ([0; 8], 0, Vec::new());
    while bench.read_exact(&mut length).is_ok() {
        wake.write_all(&[0])?;
        awake.read_exact(&mut [0])?;
        latencies.clear();
        let mut start = Instant::now();
        let end = start + Duration::from_nanos(i64::from_ne_bytes(length).max(0) as u64);
        while latencies.is_empty() || start < end {
            calls += 1;
            call(work::stamp(calls, touched), &mut server)?;
            let now = Instant::now();
            latencies.push(((now - start).as_nanos() as u64).to_ne_bytes());
            start = now;
        }
        call(TURN_OVER, &mut server)?;
        bench.write_all(&(latencies.len() as u64).to_ne_bytes())?;
        bench.write_all(latencies.as_flattened())?;
    }
    drop(wake);
    server.wait()?;
    Ok(())
}
