//! The part of tensorduct.h that the examples use. bindgen can generate all of it.

#![allow(non_camel_case_types)]

use std::os::raw::{c_char, c_int, c_void};

pub type td_status = c_int;
pub const TD_OK: td_status = 0;
pub const TD_INVALID_ARGUMENT: td_status = 3;
pub const TD_FP32: c_int = 11;
pub const TD_HOST_ORDER: c_int = 0;
pub const TD_FINAL: c_int = 1;
pub const TD_FOREVER: i64 = i64::MAX;

pub type td_model = c_void;
pub type td_stub = c_void;
pub type td_job = c_void;
pub type td_message = c_void;
pub type td_options = c_void;
pub type td_call_options = c_void;

#[repr(C)]
pub struct td_tensor {
    pub name: *const c_char,
    pub datatype: c_int,
    pub order: c_int,
    pub rank: c_int,
    pub shape: *const i64,
    pub strides: *const i64,
    pub data: *mut c_void,
    pub size_bytes: usize,
    pub view: *mut c_void,
    pub read_only: bool,
}

#[repr(C)]
pub struct td_spec {
    pub name: *const c_char,
    pub datatype: c_int,
    pub rank: c_int,
    pub shape: *const i64,
    pub optional: bool,
}

#[repr(C)]
pub struct td_declaration {
    pub name: *const c_char,
    pub inputs: *const td_spec,
    pub input_count: usize,
    pub outputs: *const td_spec,
    pub output_count: usize,
    pub decoupled: bool,
}

extern "C" {
    pub fn td_last_error() -> *const c_char;

    pub fn td_message_alloc(message: *mut td_message, tensor: *mut td_tensor, timeout_ns: i64) -> td_status;
    pub fn td_message_find(message: *const td_message, name: *const c_char) -> *const td_tensor;
    pub fn td_message_free(message: *mut td_message);

    pub fn td_model_open(name: *const c_char, options: *const td_options, model: *mut *mut td_model) -> td_status;
    pub fn td_model_free(model: *mut td_model);
    pub fn td_request_new(model: *mut td_model) -> *mut td_message;
    pub fn td_request_call(
        request: *mut td_message,
        options: *const td_call_options,
        response: *mut *mut td_message,
    ) -> td_status;

    pub fn td_stub_open(model: *const td_declaration, options: *const td_options, stub: *mut *mut td_stub)
        -> td_status;
    pub fn td_stub_next(stub: *mut td_stub, timeout_ns: i64, job: *mut *mut td_job) -> td_status;
    pub fn td_stub_free(stub: *mut td_stub);
    pub fn td_job_inputs(job: *mut td_job) -> *mut td_message;
    pub fn td_reply_new(job: *mut td_job) -> *mut td_message;
    pub fn td_reply_send(reply: *mut td_message, finality: c_int, timeout_ns: i64) -> td_status;
    pub fn td_job_fail(job: *mut td_job, code: td_status, message: *const c_char);
    pub fn td_job_free(job: *mut td_job);
}
