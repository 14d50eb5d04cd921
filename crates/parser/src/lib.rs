//! An HTTP/1 parser that checks every byte and decides framing.
