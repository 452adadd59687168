//! What every other layer builds on: diagnostics, names, paths, quoting, masking and raw BSON. It does no I/O.

pub mod decimal;
pub mod diagnostic;
pub mod document;
pub mod extended_json;
pub mod figure;
pub mod keys;
pub mod kind;
pub mod layout;
pub mod mask;
pub mod name;
pub mod path;
pub mod quote;
pub mod template;
pub mod tenant;

pub use self::diagnostic::{Cause, Error, Exit, Result, Warning};
pub use self::path::FieldPath;
