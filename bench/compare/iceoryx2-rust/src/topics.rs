//! The publish-subscribe pattern: a message goes there on one service, and back on another.

use crate::turns::{self, spin};
use crate::{Result, work};
use iceoryx2::prelude::*;
use iceoryx2::service::port_factory::publish_subscribe::PortFactory;
use std::os::unix::process::parent_id;

fn open(node: &Node<ipc::Service>, caller: u32, way: &str) -> Result<PortFactory<ipc::Service, [u8], ()>> {
    Ok(node
        .service_builder(&format!("compare-{caller}-{way}").as_str().try_into()?)
        .publish_subscribe::<[u8]>()
        .payload_alignment(Alignment::new(64).expect("a power of two"))
        .max_publishers(1)
        .max_subscribers(1)
        .history_size(0)
        .subscriber_max_buffer_size(1)
        .open_or_create()?)
}

pub fn serve(node: &Node<ipc::Service>, size: usize, caller: u32) -> Result<()> {
    let subscriber = open(node, caller, "there")?.subscriber_builder().create()?;
    let publisher = open(node, caller, "back")?.publisher_builder().initial_max_slice_len(size).create()?;
    turns::serve(|| {
        let message = spin(|| Ok(subscriber.receive()?), || parent_id() == caller)?;
        let stamp = work::stamp_of(message.payload());
        work::check(message.payload(), stamp);
        // SAFETY: the bytes of mapped shared memory are initialised.
        let mut answer = unsafe { publisher.loan_slice_uninit(size)?.assume_init() };
        work::write(answer.payload_mut(), stamp + 1);
        answer.send()?;
        Ok(stamp)
    })
}

pub fn drive(node: &Node<ipc::Service>, size: usize, caller: u32) -> Result<()> {
    let publisher = open(node, caller, "there")?.publisher_builder().initial_max_slice_len(size).create()?;
    let subscriber = open(node, caller, "back")?.subscriber_builder().create()?;
    turns::drive("serve-topic", size, false, |stamp, server| {
        // SAFETY: as in serve.
        let mut message = unsafe { publisher.loan_slice_uninit(size)?.assume_init() };
        work::write(message.payload_mut(), stamp);
        message.send()?;
        let answer = spin(|| Ok(subscriber.receive()?), || matches!(server.try_wait(), Ok(None)))?;
        work::check(answer.payload(), stamp + 1);
        Ok(())
    })
}
