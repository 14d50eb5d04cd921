//! The fast way through field lines: build a bitmap of a block's delimiters and walk its set bits.
//!
//! A search per line would wait for the search before it. Here a line's end comes from a bitmap
//! that depends on no earlier line, so the CPU works on several lines at once. The idea is
//! Cloudflare's, from its AVX2 work on picohttpparser.
//!
//! Only the usual shape is taken: `name: value` and CRLF, in ASCII, with a name of up to 32 bytes.
//! At anything else the walk stops, having refused nothing, and `Section` reads that line.

use throughline_simd::{Alphabet, Vectors};

use crate::field::trim;
use crate::header::{Context, Header};
use crate::padded::{Padded, rarely};
use crate::section::Dialect;
use crate::target::is_plain_host;
use crate::{Field, Known, Rules, Span};

impl Header {
    /// Reads whole lines for as long as they have the usual shape; says whether that ended the head.
    ///
    /// The loop makes no call, since one would cost every line its registers.
    #[inline(always)]
    pub(crate) fn walk<V: Vectors>(
        &mut self,
        input: Padded<'_, V>,
        context: Context<'_>,
        slots: &mut [Field],
    ) -> bool {
        let (Padded { vectors, buf, .. }, rules) = (input, context.rules);
        let (names, values) =
            (vectors.ascii_set(rules.field_name()), vectors.ascii_set(rules.field_value()));
        let (mut line, mut count) = (self.section.cursor as u32, self.section.count);
        let mut ends = LineEnds { block: line, stops: input.stops(values, line) };

        for slot in &mut slots[count..] {
            let bytes = match input.window(line) {
                Some(bytes) => vectors.load(bytes),
                None if input.window(line) == Some(b"\r\n") => break,
                None => input.vector(line),
            };
            let name_len = vectors.outside(bytes, names).trailing_zeros() as usize;
            let end = ends.next(input, values, line) as usize;
            let (start, colon) = (line as usize, line as usize + name_len);
            let usual = name_len > 0
                && colon + 2 < end
                && end + 2 <= buf.len()
                && buf[colon..colon + 2] == *b": "
                && buf[colon + 2] > b' '
                && buf[end - 1] > b' '
                && buf[end..end + 2] == *b"\r\n";
            if !usual {
                break;
            }
            *slot =
                Field::new(Span::within(start, colon), Span::within(colon + 2, end), Known::Other);
            let hint = rules.hint(buf[start], name_len);
            if !hint.is_plain() {
                slot.known = hint.confirm(vectors, bytes, name_len);
                if hint.has_own_rule() {
                    rarely();
                    if hint.has_grammar() || !fits_own_alphabet(input, rules, bytes, slot) {
                        break;
                    }
                }
                if slot.known.is_noted() && !self.note_usual(input, context, slot) {
                    break;
                }
            }
            (line, count) = (end as u32 + 2, count + 1);
        }

        let ended = input.window(line) == Some(b"\r\n");
        self.section.count = count;
        self.section.cursor = line as usize + if ended { 2 } else { 0 };
        ended
    }

    /// Notes what the field states, unless that is wrong or takes more care; says whether it did.
    #[inline(always)]
    fn note_usual<V: Vectors>(
        &mut self,
        input: Padded<'_, V>,
        context: Context<'_>,
        field: &Field,
    ) -> bool {
        if field.known != Known::Host || context.dialect != Dialect::Request {
            return self.statements.note_usual(
                field.known,
                field.value.of(input.buf),
                context.version,
            ) || (field.known == Known::Connection
                && self.note_options(input, field.value));
        }
        let usual = self.host.is_empty() && is_plain_host(input, field.value);
        if usual {
            self.host = field.value;
        }
        usual
    }

    /// Notes each item of a `Connection` list, and says whether all are allowed.
    #[inline(always)]
    fn note_options<V: Vectors>(&mut self, input: Padded<'_, V>, list: Span) -> bool {
        const ITEM: Alphabet = Alphabet::ALL.without(b",\r\0");
        rarely();
        let mut start = list.start();
        while start < list.end() {
            let end = input.first_stop(&ITEM, start as u32) as usize;
            if !self.statements.note_option(trim(&input.buf[start..end])) {
                return false;
            }
            start = end + 1;
        }
        true
    }
}

/// The bytes that no value may hold, a block of 64 at a time.
struct LineEnds {
    block: u32,
    stops: u64,
}

impl LineEnds {
    /// The first stop of the line at `line`. It is taken for a CR, so the next is passed over too.
    #[inline(always)]
    fn next<V: Vectors>(&mut self, input: Padded<'_, V>, values: V::AsciiSet, line: u32) -> u32 {
        while self.stops == 0 {
            self.block += 64;
            // The previous line's CRLF may straddle the two blocks.
            self.stops = input.stops(values, self.block) & !u64::from(line > self.block);
        }
        let end = self.block + self.stops.trailing_zeros();
        self.stops &= self.stops - 1;
        self.stops &= self.stops.wrapping_sub(1);
        end
    }
}

/// Whether the value is ASCII of its field's own alphabet, given the first 32 bytes of its line.
///
/// Folding can mistake one name for another; that only sends a valid line the slow way.
#[inline(always)]
fn fits_own_alphabet<V: Vectors>(
    input: Padded<'_, V>,
    rules: &Rules,
    line: V::Vector,
    field: &Field,
) -> bool {
    for named in rules.named_fields() {
        if named.name().len() == field.name.len()
            && input.vectors.equal_folded(line, &named.pattern).trailing_ones() as usize
                >= field.name.len()
            && input.first_stop(&named.alphabet, field.value.start() as u32) as usize
                != field.value.end()
        {
            return false;
        }
    }
    true
}
