//! This backend calls the "scale" model of any example stub.

use tensorduct_example::{Model, Result};

fn main() -> Result<()> {
    let model = Model::open("scale")?;
    let response = model.call(|request| {
        for (i, value) in request.alloc("x", &[1000])?.iter_mut().enumerate() {
            *value = i as f32;
        }
        Ok(())
    })?;
    let y = response.find("y")?;
    println!("[{} {} {} {}] ... {}", y[0], y[1], y[2], y[3], y[y.len() - 1]);
    Ok(())
}
