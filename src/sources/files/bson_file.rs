//! Reads concatenated BSON documents, each starting with its length, as a `.bson` file and an archive have them.

use std::fmt::Display;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use super::Sink;
use super::archive::MAGIC;
use crate::base::document::{Flaw, MAX_BYTES};
use crate::base::{Error, Result, figure, quote};

/// What comes next in a file. Only an archive has `Magic` and `Terminator`.
pub(super) enum Frame {
    Document,
    Magic,
    Terminator,
    End,
}

pub(super) struct Frames<'a> {
    path: &'a Path,
    input: BufReader<Box<dyn Read>>,
    /// The last frame's bytes, its number and its offset.
    bytes: Vec<u8>,
    number: u64,
    offset: u64,
}

impl<'a> Frames<'a> {
    pub fn new(path: &'a Path, input: Box<dyn Read>) -> Self {
        Self { path, input: BufReader::with_capacity(1 << 18, input), bytes: Vec::new(), number: 0, offset: 0 }
    }

    pub fn next(&mut self) -> Result<Frame> {
        (self.number, self.offset) = (self.number + 1, self.offset + self.bytes.len() as u64);
        self.bytes.clear();
        if self.append(4)? == 0 {
            return Ok(Frame::End);
        }
        let length = match self.bytes.first_chunk() {
            Some(&MAGIC) => return Ok(Frame::Magic),
            Some([0xff, 0xff, 0xff, 0xff]) => return Ok(Frame::Terminator),
            Some(length) => u32::from_le_bytes(*length) as usize,
            None => 5,
        };
        if length > MAX_BYTES {
            return Err(self.not_bson());
        }
        self.append(length.saturating_sub(4))?;
        if self.bytes.len() < length { Err(self.broken(&"the file ends inside it")) } else { Ok(Frame::Document) }
    }

    pub fn document(&self) -> &[u8] {
        &self.bytes
    }

    fn append(&mut self, length: usize) -> Result<usize> {
        if let Some(buffered) = self.input.buffer().get(..length) {
            self.bytes.extend_from_slice(buffered);
            self.input.consume(length);
            return Ok(length);
        }
        self.input.by_ref().take(length as u64).read_to_end(&mut self.bytes).map_err(|cause| self.broken(&cause))
    }

    fn not_bson(&self) -> Error {
        self.broken(&format_args!("it is not BSON, or {}", Flaw::TooLarge))
    }

    pub fn broken(&self, cause: &dyn Display) -> Error {
        let (file, number, offset) = (quote::file(self.path), figure::count(self.number), figure::count(self.offset));
        Error::input("broken-file", format!("{file}: document {number}, at byte {offset}: {cause}"))
            .help("dump it again")
    }
}

pub(super) fn read(path: &Path, input: Box<dyn Read>, sink: Sink) -> Result<()> {
    let mut frames = Frames::new(path, input);
    loop {
        match frames.next()? {
            Frame::Document => sink(frames.document()).map_err(|flaw| frames.broken(&flaw))?,
            Frame::End => return Ok(()),
            Frame::Magic => {
                return Err(frames.broken(&"this is a mongodump archive").help("name it alone after --from"));
            }
            Frame::Terminator => return Err(frames.not_bson()),
        }
    }
}
