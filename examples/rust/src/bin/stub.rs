//! This stub serves a model called "scale": y is 2x, and sum is the sum of x.

use tensorduct_example::{Incoming, Outgoing, Result, Stub};

fn scale(inputs: &Incoming, reply: &mut Outgoing) -> Result<()> {
    let x = inputs.find("x")?;
    let y = reply.alloc("y", &[x.len() as i64])?;
    for (output, input) in y.iter_mut().zip(x) {
        *output = 2.0 * input;
    }
    reply.alloc("sum", &[])?[0] = x.iter().sum();
    Ok(())
}

fn main() -> Result<()> {
    let stub = Stub::open("scale", &[("x", &[-1])], &[("y", &[-1]), ("sum", &[])])?;
    loop {
        stub.answer(scale)?;
    }
}
