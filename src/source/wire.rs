//! Protobuf's wire format, read in place.
//!
//! A message is a run of fields. Each has a varint key, `number << 3 | wire type`, and then a
//! varint, 4 or 8 bytes, or a varint length and that many bytes.

use prost::encoding::decode_varint;

/// Why a message cannot be read.
#[derive(Clone, Copy)]
pub enum Flaw {
    Malformed,
    NotUtf8,
    TooDeep,
    TooMany,
}

pub type Decoded<T = ()> = Result<T, Flaw>;

/// A field's value, by its wire type.
#[derive(Clone, Copy)]
pub enum Wire<'a> {
    Varint(u64),
    Fixed(u64),
    Bytes(&'a [u8]),
}

#[inline(always)]
pub fn varint(bytes: &mut &[u8]) -> Decoded<u64> {
    match **bytes {
        [small @ 0..0x80, ref rest @ ..] => {
            *bytes = rest;
            Ok(small.into())
        }
        _ => decode_varint(bytes).map_err(|_| Flaw::Malformed),
    }
}

#[inline(always)]
fn fixed<const N: usize>(bytes: &mut &[u8]) -> Decoded<[u8; N]> {
    let (first, rest) = bytes.split_first_chunk().ok_or(Flaw::Malformed)?;
    *bytes = rest;
    Ok(*first)
}

impl<'a> Wire<'a> {
    /// Takes the first field off a message, and returns its number and its value.
    #[inline(always)]
    pub fn next(bytes: &mut &'a [u8]) -> Decoded<(u64, Self)> {
        let key = varint(bytes)?;
        let value = match key & 7 {
            _ if key < 8 => return Err(Flaw::Malformed),
            0 => Self::Varint(varint(bytes)?),
            1 => Self::Fixed(fixed64(bytes)?),
            5 => Self::Fixed(u32::from_le_bytes(fixed(bytes)?).into()),
            2 => {
                let length = usize::try_from(varint(bytes)?).unwrap_or(usize::MAX);
                Self::Bytes(bytes.split_off(..length).ok_or(Flaw::Malformed)?)
            }
            _ => return Err(Flaw::Malformed),
        };
        Ok((key >> 3, value))
    }

    /// Calls `read` with the number and the value of each field of this message.
    #[inline(always)]
    pub fn fields(self, mut read: impl FnMut(u64, Self) -> Decoded) -> Decoded {
        let bytes = &mut self.bytes()?;
        while !bytes.is_empty() {
            let (number, value) = Self::next(bytes)?;
            read(number, value)?;
        }
        Ok(())
    }

    #[inline(always)]
    pub fn bytes(self) -> Decoded<&'a [u8]> {
        match self {
            Self::Bytes(bytes) => Ok(bytes),
            _ => Err(Flaw::Malformed),
        }
    }

    #[inline(always)]
    pub fn text(self) -> Decoded<&'a str> {
        str::from_utf8(self.bytes()?).map_err(|_| Flaw::NotUtf8)
    }

    #[inline(always)]
    pub fn bits(self) -> Decoded<u64> {
        match self {
            Self::Varint(bits) | Self::Fixed(bits) => Ok(bits),
            Self::Bytes(_) => Err(Flaw::Malformed),
        }
    }
}

pub fn fixed64(bytes: &mut &[u8]) -> Decoded<u64> {
    fixed(bytes).map(u64::from_le_bytes)
}
