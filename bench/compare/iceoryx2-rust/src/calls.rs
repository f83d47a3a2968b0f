//! The request-response pattern.

use crate::turns::{self, spin};
use crate::{Result, work};
use iceoryx2::prelude::*;
use iceoryx2::service::port_factory::request_response::PortFactory;
use std::os::unix::process::parent_id;

type Service = PortFactory<ipc::Service, [u8], (), [u8], ()>;

fn open(node: &Node<ipc::Service>, caller: u32) -> Result<Service> {
    let alignment = Alignment::new(64).expect("a power of two");
    Ok(node
        .service_builder(&format!("compare-{caller}").as_str().try_into()?)
        .request_response::<[u8], [u8]>()
        .request_payload_alignment(alignment)
        .response_payload_alignment(alignment)
        .max_clients(1)
        .max_servers(1)
        .max_active_requests_per_client(1)
        .max_response_buffer_size(1)
        .open_or_create()?)
}

pub fn serve(node: &Node<ipc::Service>, size: usize, caller: u32) -> Result<()> {
    let service = open(node, caller)?;
    let server = service.server_builder().initial_max_slice_len(size).create()?;
    turns::serve(|| {
        let request = spin(|| Ok(server.receive()?), || parent_id() == caller)?;
        let stamp = work::stamp_of(request.payload());
        work::check(request.payload(), stamp);
        // SAFETY: the bytes of mapped shared memory are initialised.
        let mut response = unsafe { request.loan_slice_uninit(size)?.assume_init() };
        work::write(response.payload_mut(), stamp + 1);
        response.send()?;
        Ok(stamp)
    })
}

pub fn drive(node: &Node<ipc::Service>, size: usize, caller: u32, touched: bool) -> Result<()> {
    let service = open(node, caller)?;
    let client = service.client_builder().initial_max_slice_len(size).create()?;
    turns::drive("serve", size, touched, |stamp, server| {
        // SAFETY: as in serve.
        let mut request = unsafe { client.loan_slice_uninit(size)?.assume_init() };
        work::write(request.payload_mut(), stamp);
        let pending = request.send()?;
        let response = spin(|| Ok(pending.receive()?), || matches!(server.try_wait(), Ok(None)))?;
        work::check(response.payload(), stamp + 1);
        Ok(())
    })
}
