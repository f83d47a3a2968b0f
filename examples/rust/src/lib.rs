//! A small safe layer over the C API, for FP32 tensors. A slice of a tensor cannot outlive its message.

mod ffi;

use std::ffi::{CStr, CString};
use std::mem::{size_of, ManuallyDrop};
use std::os::raw::c_int;
use std::{ptr, slice};

use ffi::*;

#[derive(Debug)]
pub struct Error {
    pub status: td_status,
    pub reason: CString,
}

pub type Result<T> = std::result::Result<T, Error>;

fn check(status: td_status) -> Result<()> {
    if status == TD_OK {
        return Ok(());
    }
    // SAFETY: the text lasts until this thread's next call of the library.
    let reason = unsafe { CStr::from_ptr(td_last_error()) }.to_owned();
    Err(Error { status, reason })
}

fn c_string(name: &str) -> CString {
    CString::new(name).expect("a name has no zero byte")
}

/// A request or a reply, to fill.
pub struct Outgoing(*mut td_message);

impl Outgoing {
    /// Adds a tensor, and returns its elements, which are in shared memory and may hold old values.
    pub fn alloc(&mut self, name: &str, shape: &[i64]) -> Result<&mut [f32]> {
        let name = c_string(name);
        let mut tensor = td_tensor {
            name: name.as_ptr(),
            datatype: TD_FP32,
            order: TD_HOST_ORDER,
            rank: shape.len() as c_int,
            shape: shape.as_ptr(),
            strides: ptr::null(),
            data: ptr::null_mut(),
            size_bytes: 0,
            view: ptr::null_mut(),
            read_only: false,
        };
        // SAFETY: the library copies the name and the shape.
        check(unsafe { td_message_alloc(self.0, &mut tensor, TD_FOREVER) })?;
        if tensor.size_bytes == 0 {
            return Ok(&mut []);
        }
        // SAFETY: the memory is aligned, and is ours until the message is sent, which ends the borrow.
        Ok(unsafe { slice::from_raw_parts_mut(tensor.data.cast(), tensor.size_bytes / size_of::<f32>()) })
    }

    /// Gives up the message, for a function that frees it.
    fn into_raw(self) -> *mut td_message {
        ManuallyDrop::new(self).0
    }
}

impl Drop for Outgoing {
    fn drop(&mut self) {
        // SAFETY: the message was not sent.
        unsafe { td_message_free(self.0) }
    }
}

/// A response or a job's inputs, to read.
pub struct Incoming(*mut td_message);

impl Incoming {
    /// Returns a tensor's elements, where the sender wrote them.
    pub fn find(&self, name: &str) -> Result<&[f32]> {
        // SAFETY: a tensor and its aligned memory last as long as the message.
        match unsafe { td_message_find(self.0, c_string(name).as_ptr()).as_ref() } {
            Some(tensor) if tensor.datatype == TD_FP32 && tensor.size_bytes == 0 => Ok(&[]),
            Some(tensor) if tensor.datatype == TD_FP32 => {
                Ok(unsafe { slice::from_raw_parts(tensor.data.cast(), tensor.size_bytes / size_of::<f32>()) })
            }
            _ => Err(Error {
                status: TD_INVALID_ARGUMENT,
                reason: c_string(&format!("there is no FP32 tensor called {name}")),
            }),
        }
    }
}

impl Drop for Incoming {
    fn drop(&mut self) {
        // SAFETY: the message is a response, since a job's inputs are never dropped.
        unsafe { td_message_free(self.0) }
    }
}

/// A handle on a model, to call.
pub struct Model(*mut td_model);

impl Model {
    /// Waits for the daemon and a stub.
    pub fn open(name: &str) -> Result<Model> {
        let mut model = ptr::null_mut();
        // SAFETY: the library copies the name.
        check(unsafe { td_model_open(c_string(name).as_ptr(), ptr::null(), &mut model) })?;
        Ok(Model(model))
    }

    /// Sends the request that `fill` fills, and waits for the response.
    pub fn call(&self, fill: impl FnOnce(&mut Outgoing) -> Result<()>) -> Result<Incoming> {
        // SAFETY: the model is open.
        let mut request = Outgoing(unsafe { td_request_new(self.0) });
        fill(&mut request)?;
        let mut response = ptr::null_mut();
        // SAFETY: the call frees the request, even if it fails.
        check(unsafe { td_request_call(request.into_raw(), ptr::null(), &mut response) })?;
        Ok(Incoming(response))
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        // SAFETY: responses may outlive their model.
        unsafe { td_model_free(self.0) }
    }
}

/// The name and the shape of an input or an output, with -1 for a dimension of any size.
pub type Spec<'a> = (&'a str, &'a [i64]);

/// One instance of a model.
pub struct Stub(*mut td_stub);

impl Stub {
    /// Offers the instance to the daemon.
    pub fn open(name: &str, inputs: &[Spec], outputs: &[Spec]) -> Result<Stub> {
        let name = c_string(name);
        let named: Vec<_> = inputs.iter().chain(outputs).map(|(name, shape)| (c_string(name), shape)).collect();
        let specs: Vec<_> = named
            .iter()
            .map(|(name, shape)| td_spec {
                name: name.as_ptr(),
                datatype: TD_FP32,
                rank: shape.len() as c_int,
                shape: shape.as_ptr(),
                optional: false,
            })
            .collect();
        let (inputs, outputs) = specs.split_at(inputs.len());
        let model = td_declaration {
            name: name.as_ptr(),
            inputs: inputs.as_ptr(),
            input_count: inputs.len(),
            outputs: outputs.as_ptr(),
            output_count: outputs.len(),
            decoupled: false,
        };
        let mut stub = ptr::null_mut();
        // SAFETY: the library copies the declaration.
        check(unsafe { td_stub_open(&model, ptr::null(), &mut stub) })?;
        Ok(Stub(stub))
    }

    /// Waits for a call, and sends the reply that `fill` fills. An error of `fill` goes to the caller.
    pub fn answer(&self, fill: impl FnOnce(&Incoming, &mut Outgoing) -> Result<()>) -> Result<()> {
        let mut job = ptr::null_mut();
        // SAFETY: the inputs stay the job's, sending frees the reply, and the job is freed last.
        unsafe {
            check(td_stub_next(self.0, TD_FOREVER, &mut job))?;
            let inputs = ManuallyDrop::new(Incoming(td_job_inputs(job)));
            let mut reply = Outgoing(td_reply_new(job));
            let sent =
                fill(&inputs, &mut reply).and_then(|()| check(td_reply_send(reply.into_raw(), TD_FINAL, TD_FOREVER)));
            if let Err(error) = sent {
                td_job_fail(job, error.status, error.reason.as_ptr());
            }
            td_job_free(job);
        }
        Ok(())
    }
}

impl Drop for Stub {
    fn drop(&mut self) {
        // SAFETY: no thread is waiting for a job.
        unsafe { td_stub_free(self.0) }
    }
}
