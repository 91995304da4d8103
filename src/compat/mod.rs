//! What tfleet does when it is run under the name of a tool that it replaces.

pub mod adammck;
