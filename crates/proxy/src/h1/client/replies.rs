//! Writes the responses at the front of a client's order.

use throughline_parser::Version;

use super::{Client, House, Reading};
use crate::engine::Engine;
use crate::front::Conversation;
use crate::h1::Encoding;
use crate::message::{BodyLength, Part, ResponseHead};
use crate::telemetry::Departure;

impl Client {
    /// Moves all that is ready into the output, up to a window of it. Says whether that could
    /// have freed input that was waiting.
    #[inline]
    pub(super) fn pull_responses(&mut self, house: &House, engine: &mut Engine) -> bool {
        let mut freed = false;
        while self.output.has_room()
            && let Some(turn) = self.turns.front()
            && let Some(part) = engine.poll_response(turn.exchange)
        {
            self.progress_at = engine.now();
            match part {
                // RFC 9110 §15.2: an HTTP/1.0 client would take a 1xx for the response.
                Part::Interim(_) if turn.version == Version::Http10 => {}
                Part::Interim(heads) => self.output.append(heads),
                Part::Head(head) => {
                    freed |= head.body == BodyLength::Tunnel;
                    self.write_head(head, house);
                }
                Part::Data(data) => turn.encoding.append(data, &mut self.output),
                Part::Shared(data) if turn.encoding == Encoding::Plain => self.output.share(data),
                Part::Shared(data) => turn.encoding.write(&data, self.output.tail()),
                Part::End(trailers) => {
                    turn.encoding.end_body(&trailers, self.output.tail());
                    self.end_turn(engine);
                    freed = true;
                }
                Part::Cut => {
                    self.stop_reading(true);
                    self.abandon(Departure::EarlierResponse, engine);
                    self.cut = true;
                }
            }
        }
        freed
    }

    fn write_head(&mut self, head: ResponseHead, house: &House) {
        let is_last = self.turns.len() == 1;
        let Some(turn) = self.turns.front_mut() else {
            return;
        };
        self.output.tail().append(head.lines);
        if head.body == BodyLength::Tunnel {
            self.output.tail().push(b"Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n");
            turn.keep_alive = false;
            self.reading = Reading::Tunnel(turn.exchange);
            return;
        }
        if head.body == BodyLength::Unknown {
            match turn.version {
                Version::Http11 => turn.encoding = Encoding::Chunked,
                Version::Http10 => self.unframed = true,
            }
        }
        let ends_here = is_last
            && match self.reading {
                Reading::Over { .. } => true,
                // A success may stream back while the body comes; anything else turns the body down.
                Reading::Body(_) => head.status >= 300 || house.draining,
                _ => house.draining && self.input.is_empty(),
            };
        turn.keep_alive &= !ends_here && !self.unframed;
        match (turn.keep_alive, turn.version) {
            (false, _) => self.output.tail().push(b"Connection: close\r\n"),
            (true, Version::Http10) => self.output.tail().push(b"Connection: keep-alive\r\n"),
            (true, Version::Http11) => {}
        }
        turn.encoding.end_head(self.output.tail());
    }

    fn end_turn(&mut self, engine: &mut Engine) {
        let Some(turn) = self.turns.pop_front() else {
            return;
        };
        let body_unread = self.turns.is_empty() && matches!(self.reading, Reading::Body(_));
        if body_unread || !turn.keep_alive {
            let expected = self.turns.is_empty() && matches!(self.reading, Reading::Over { .. });
            self.stop_reading(!expected);
            self.abandon(Departure::EarlierResponse, engine);
        }
    }
}
