//! iceoryx2, as an external transport of `tensorduct bench`.
//!
//! iceoryx2-peer CASE BYTES, with a socket to the benchmark as descriptor 3

mod calls;
mod cores;
mod topics;
mod turns;
mod work;

use iceoryx2::prelude::*;
use std::os::unix::process::parent_id;
use std::process;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> Result<()> {
    set_log_level(LogLevel::Error);
    let args: Vec<String> = std::env::args().collect();
    let [_, role, size] = &args[..] else {
        return Err("usage: iceoryx2-peer CASE BYTES".into());
    };
    let size = size.parse()?;
    let node = NodeBuilder::new().signal_handling_mode(SignalHandlingMode::Disabled).create::<ipc::Service>()?;
    match role.as_str() {
        "serve" => calls::serve(&node, size, parent_id()),
        "serve-topic" => topics::serve(&node, size, parent_id()),
        "topic" => topics::drive(&node, size, process::id()),
        case => calls::drive(&node, size, process::id(), case == "touched"),
    }
}
