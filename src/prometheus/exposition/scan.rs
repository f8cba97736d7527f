//! The tokens of a line of exposition text.

use std::borrow::Cow;

use memchr::memchr2;

use crate::source::cells::{Fault, shown};

/// What is left of a line.
pub struct Scanner<'a> {
    pub rest: &'a str,
    /// Dumps quote as Go does; elsewhere only `\\`, `\"` and `\n` are escapes.
    pub go_escapes: bool,
}

#[inline]
pub fn is_blank(byte: u8) -> bool {
    byte == b' ' || byte == b'\t'
}

impl<'a> Scanner<'a> {
    #[inline]
    fn take_while(&mut self, wanted: impl Fn(u8) -> bool) -> &'a str {
        let end = self
            .rest
            .bytes()
            .position(|byte| !wanted(byte))
            .unwrap_or(self.rest.len());
        let (taken, rest) = self.rest.split_at(end);
        self.rest = rest;
        taken
    }

    #[inline]
    pub fn skip_blanks(&mut self) {
        self.take_while(is_blank);
    }

    /// The next run of anything but blanks; empty at the end of the line.
    #[inline]
    pub fn word(&mut self) -> &'a str {
        self.skip_blanks();
        self.take_while(|byte| !is_blank(byte))
    }

    /// Takes `sign` if it comes next, blanks aside.
    #[inline]
    pub fn eat(&mut self, sign: u8) -> bool {
        let blanks = self.rest.bytes().take_while(|&byte| is_blank(byte)).count();
        let found = self.rest.as_bytes().get(blanks) == Some(&sign);
        if found {
            self.rest = &self.rest[blanks + 1..];
        }
        found
    }

    #[cold]
    pub fn expected(&self, what: &str) -> Fault {
        match self.rest.trim_start() {
            "" => format!("expected {what}, but the line ends").into(),
            rest => format!("expected {what} at {}", shown(rest)).into(),
        }
    }

    /// A name without quotes; empty if there is none. Exporters bend the rule against dots.
    #[inline]
    pub fn bare_name(&mut self) -> &'a str {
        self.skip_blanks();
        if self
            .rest
            .starts_with(|first: char| first.is_ascii_digit() || first == '.')
        {
            return "";
        }
        self.take_while(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b':' | b'.'))
    }

    /// A name, and whether it was in quotes.
    #[inline]
    pub fn name(&mut self, what: &str) -> Result<(Cow<'a, str>, bool), Fault> {
        let quoted = self.eat(b'"');
        let name = if quoted {
            self.quoted()?
        } else {
            self.bare_name().into()
        };
        if name.is_empty() {
            Err(self.expected(what))
        } else {
            Ok((name, quoted))
        }
    }

    /// The text up to the closing quote.
    #[inline]
    fn quoted(&mut self) -> Result<Cow<'a, str>, Fault> {
        match memchr2(b'"', b'\\', self.rest.as_bytes()) {
            Some(end) if self.rest.as_bytes()[end] == b'"' => {
                let text = &self.rest[..end];
                self.rest = &self.rest[end + 1..];
                Ok(text.into())
            }
            _ => self.escaped().map(Cow::Owned),
        }
    }

    fn escaped(&mut self) -> Result<String, Fault> {
        let unclosed = || Fault::from("a quote is never closed");
        let mut bytes = Vec::new();
        loop {
            let at = memchr2(b'"', b'\\', self.rest.as_bytes()).ok_or_else(unclosed)?;
            let (text, sign) = (&self.rest.as_bytes()[..at], self.rest.as_bytes()[at]);
            bytes.extend_from_slice(text);
            self.rest = &self.rest[at + 1..];
            if sign == b'"' {
                return String::from_utf8(bytes).map_err(|_| "a label is not UTF-8 text".into());
            }
            let letter = self.rest.bytes().next().ok_or_else(unclosed)?;
            let known = if self.go_escapes {
                &b"\\\"nabfrtv"[..]
            } else {
                b"\\\"n"
            };
            if let Some(index) = known.iter().position(|known| *known == letter) {
                bytes.push(b"\\\"\n\x07\x08\x0c\r\t\x0b"[index]);
                self.rest = &self.rest[1..];
            } else if self.go_escapes {
                self.numeric_escape(letter, &mut bytes)
                    .ok_or_else(|| self.expected("an escape sequence"))?;
            } else {
                bytes.push(b'\\');
            }
        }
    }

    fn numeric_escape(&mut self, letter: u8, bytes: &mut Vec<u8>) -> Option<()> {
        let digits = 2 << b"xuU".iter().position(|known| *known == letter)?;
        let code = u32::from_str_radix(self.rest.get(1..=digits)?, 16).ok()?;
        match letter {
            b'x' => bytes.push(code as u8),
            _ => bytes.extend_from_slice(char::from_u32(code)?.encode_utf8(&mut [0; 4]).as_bytes()),
        }
        self.rest = &self.rest[digits + 1..];
        Some(())
    }

    /// The labels after an opening brace, and the closing one. A quoted name alone is `__name__`.
    #[inline]
    pub fn labels(
        &mut self,
        mut each: impl FnMut(&str, Cow<'a, str>) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        while !self.eat(b'}') {
            let (name, quoted) = self.name("a label name")?;
            if self.eat(b'=') {
                if !self.eat(b'"') {
                    return Err(self.expected("a label value in double quotes"));
                }
                each(&name, self.quoted()?)?;
            } else if quoted {
                each("__name__", name)?;
            } else {
                return Err(self.expected("\"=\""));
            }
            if !self.eat(b',') {
                return if self.eat(b'}') {
                    Ok(())
                } else {
                    Err(self.expected("\",\" or \"}\""))
                };
            }
        }
        Ok(())
    }
}
